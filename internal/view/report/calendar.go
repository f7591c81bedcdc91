package report

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"gpurun/internal/data/state"
	"gpurun/internal/pool/queue"
	"gpurun/internal/pool/sched"
	"gpurun/internal/text/display"
	"gpurun/status"
)

// expected is rounded, since a time of the calendar's has been converted twice, and 09:00 must not come back as 08:59.
func expected(t state.Time) *time.Time { return new(queue.Wall(t).Round(time.Second)) }

// addFuture gives a job's row what is expected of it.
func (b builder) addFuture(j *state.Job, row *status.Job) {
	if end, foretold := b.outlook.Ends[j.Key]; foretold {
		row.ExpectedEnd = expected(end)
	}
	if at := time.UnixMilli(j.StartAt); !j.Holds() && time.Until(at) > 0 {
		row.NotBefore = &at
	}
	if !j.Holds() {
		row.ExpectedDevices = state.Names(b.state.Keyed(b.outlook.GPUs[j.Key]))
	}
}

// addCalendar shows a booking that has not begun as a job that waits, flags one that is
// in trouble, lists the drains to come, and notes on each GPU the next of either.
func (b builder) addCalendar(r *status.Report) {
	prospects := sched.Prospects(b.state, b.now)
	booked, drained := map[string]string{}, map[string]string{} // by the GPU's name
	note := func(notes map[string]string, gpus []*state.GPU, words string) {
		for _, g := range gpus {
			notes[g.Name()] = cmp.Or(notes[g.Name()], words)
		}
	}
	byTime := func(x, y *state.Appointment) int { return cmp.Compare(x.From, y.From) }
	for _, a := range slices.SortedStableFunc(slices.Values(b.state.Appointments()), byTime) {
		from := time.UnixMilli(a.From)
		when := display.Clock(from, time.Now())
		switch {
		case a.Booking == nil:
			gpus := b.state.Keyed(a.GPUs)
			note(drained, gpus, "to be "+a.Drain.Words()+" from "+when)
			r.Drains = append(r.Drains, status.Drain{
				From: from, Devices: state.Names(gpus), User: a.Drain.User, Reason: display.NullIfZero(a.Drain.Reason),
			})
		case !a.Opened:
			prospect := prospects[a.Booking.Key]
			row := b.comingBooking(a.Booking, from, prospect)
			note(booked, prospect.Pencilled, "booked by "+row.User+" from "+when)
			r.Jobs = append(r.Jobs, row)
		case prospects[a.Booking.Key] != nil:
			b.flagBegun(r, prospects[a.Booking.Key])
		}
	}
	for i, row := range r.GPUs {
		name := display.Device(row.Index, row.MIG)
		for _, words := range []string{booked[name], drained[name]} {
			if reason := r.GPUs[i].Reason; words != "" && reason != nil {
				r.GPUs[i].Reason = new(*reason + "; " + words)
			} else if words != "" {
				r.GPUs[i].Reason = &words
			}
		}
	}
	slices.SortStableFunc(r.Jobs, func(x, y status.Job) int { return cmp.Compare(x.ID, y.ID) })
}

func (b builder) comingBooking(booking *state.Job, from time.Time, prospect *sched.Prospect) status.Job {
	row, until := b.job(booking), from.Add(booking.Limit)
	row.ReservedFrom, row.ReservedUntil, row.ExpectedStart, row.ExpectedEnd = &from, &until, &from, &until
	row.Reason = new("booked from " + display.Clock(from, time.Now()) + " to " + display.Clock(until, time.Now()))
	row.Place, row.ExpectedDevices = nil, state.Names(prospect.Pencilled)
	flag(&row, prospect)
	return row
}

func (b builder) flagBegun(r *status.Report, prospect *sched.Prospect) {
	entry := b.state.Job(prospect.Booking.Key)
	id, _ := entry.Key.Split()
	row := &r.Jobs[slices.IndexFunc(r.Jobs, func(row status.Job) bool { return row.ID == id })]
	row.ExpectedDevices = state.Names(prospect.Pencilled)
	flag(row, prospect)
	if len(entry.GPUs) >= entry.Num {
		return
	}
	warning := fmt.Sprintf("booking %s of %s has %d of its %s, and gets the rest as they come free",
		entry.Key, row.User, len(entry.GPUs), display.Count(entry.Num, "GPU"))
	if len(prospect.InTheWay) > 0 {
		warning += "; job " + string(prospect.InTheWay[0].Key) + " has not ended yet"
	}
	r.Warnings = append(r.Warnings, warning)
}

func flag(row *status.Job, prospect *sched.Prospect) {
	row.CannotBeKept = prospect.Short() > 0
	if trouble := prospect.Trouble(); trouble != "" {
		row.Flags = append(row.Flags, trouble)
	}
}
