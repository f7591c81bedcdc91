package report

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"gpurun/internal/data/state"
	"gpurun/internal/pool/sched"
	"gpurun/internal/text/display"
	"gpurun/status"
)

// addCalendar shows a booking that has not begun as a job that waits, says where
// one is short of GPUs, and notes on each GPU what is to come.
func (b builder) addCalendar(r *status.Report) {
	for _, a := range b.state.Appointments() {
		from := time.UnixMilli(a.From)
		when := display.Clock(from, time.Now())
		if a.Booking == nil {
			b.foretell(r, b.state.Claimed(&state.Job{Progress: state.Progress{GPUs: a.GPUs}}), "to be "+a.Drain.Words()+" from "+when)
			continue
		}
		booking, user := a.Booking, display.User(a.Booking.UID)
		gpus, overrunning := sched.Pencilled(b.state, b.now, booking.Key)
		if entry := b.state.Job(booking.Key); entry != nil && len(entry.GPUs) < entry.Num {
			warning := fmt.Sprintf("booking %s of %s has %d of its %s, and takes the first that come free", entry.Key, user, len(entry.GPUs), display.Count(entry.Num, "GPU"))
			if len(overrunning) > 0 {
				warning += "; job " + string(overrunning[0]) + " has not ended yet"
			}
			r.Warnings = append(r.Warnings, warning)
		}
		if a.Opened {
			continue
		}
		row := b.job(booking)
		row.ReservedFrom, row.ExpectedStart, row.ReservedUntil, row.Place = &from, &from, new(from.Add(booking.Limit)), nil
		row.Reason = new("booked from " + when + " to " + display.Clock(*row.ReservedUntil, time.Now()))
		if len(overrunning) > 0 {
			*row.Reason += "; job " + string(overrunning[0]) + " may not have ended by then"
		}
		r.Jobs = append(r.Jobs, row)
		b.foretell(r, gpus, "booked by "+user+" from "+when)
	}
	slices.SortStableFunc(r.Jobs, func(x, y status.Job) int { return int(x.ID - y.ID) })
}

func (b builder) foretell(r *status.Report, gpus []*state.GPU, words string) {
	for i, row := range r.GPUs {
		if slices.ContainsFunc(gpus, func(g *state.GPU) bool { return g.Index == row.Index && (row.MIG == nil || *row.MIG == g.Instance-1) }) {
			if row.Reason != nil {
				r.GPUs[i].Reason = new(strings.Join([]string{*row.Reason, words}, "; "))
			} else {
				r.GPUs[i].Reason = &words
			}
		}
	}
}
