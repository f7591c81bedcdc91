package sched

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"gpurun/internal/data/state"
	"gpurun/internal/text/display"
)

// A Prospect is how a booking would fare if things stayed as they are.
type Prospect struct {
	*state.Appointment
	Pencilled []*state.GPU

	Missing  int          // how many GPUs the pool, the other bookings and the reservations leave it short of
	Unusable int          // how many of its GPUs are drained, bad, or with a job that will not have left in time
	Taken    int          // how many of those another user has arranged to drain
	InTheWay []*state.Job // the jobs that may not have left its GPUs in time

	causes []string // why GPUs are unusable
}

// Prospects tells of every booking, by its key.
func Prospects(s *state.State, now state.Time) map[state.Key]*Prospect {
	if len(s.Appointments()) == 0 {
		return nil
	}
	p := newPlanner(s, now)
	p.pencilIn()
	all := map[state.Key]*Prospect{}
	for _, a := range s.Appointments() {
		if a.Booking != nil && (!a.Opened || s.Job(a.Booking.Key) != nil) {
			all[a.Booking.Key] = &Prospect{Appointment: a, Missing: a.Booking.Num}
		}
	}
	for _, slot := range p.slots {
		for _, a := range slot.bookings {
			p.addToProspect(all[a.Booking.Key], a, slot)
		}
	}
	return all
}

func (p *planner) addToProspect(prospect *Prospect, a *state.Appointment, s *slot) {
	prospect.Pencilled = append(prospect.Pencilled, s.GPU)
	prospect.Missing--
	cause := ""
	for _, j := range s.jobs {
		if !p.overruns(j, a) {
			continue
		}
		if !slices.Contains(prospect.InTheWay, j) {
			prospect.InTheWay = append(prospect.InTheWay, j)
		}
		if a.Opened {
			cause = "job " + string(j.Key) + " has not ended yet"
		} else if j.Limit > 0 {
			cause = "the time limit of job " + string(j.Key) + " lets it run into the booking"
		}
	}
	switch drain := s.drainDuring(a); {
	case drain != nil && s.Drain == nil:
		cause = "GPU " + s.Name() + " is to be " + drain.Words()
		if drain.UID != a.Booking.UID {
			prospect.Taken++
		}
	case drain != nil:
		cause = "GPU " + s.Name() + " is " + drain.Words()
	case s.Fault != "":
		cause = "GPU " + s.Name() + " is bad"
	case a.Opened && (s.Legacy != nil || p.outsidersBar(a.Booking, s)):
		cause = "GPU " + s.Name() + " is in use outside gpurun"
	}
	if cause == "" {
		return
	}
	prospect.Unusable++
	if !slices.Contains(prospect.causes, cause) {
		prospect.causes = append(prospect.causes, cause)
	}
}

// Short is how many of its GPUs the booking cannot count on. A job with no time limit
// is only a doubt until the booking begins, since nobody knows when it ends.
func (p *Prospect) Short() int { return p.Missing + p.Unusable }

// Trouble says why the booking cannot be kept, or else what doubt there is of it. It is empty if all is well.
func (p *Prospect) Trouble() string {
	if p.Short() == 0 && len(p.InTheWay) > 0 {
		return "may begin late: job " + string(p.InTheWay[0].Key) + " has no time limit, and may still be running then"
	}
	if p.Short() == 0 {
		return ""
	}
	const shown = 3
	causes := slices.Clone(p.causes[:min(len(p.causes), shown)])
	if p.Missing > 0 {
		causes = append(causes, "the pool has too few GPUs beside the other bookings and reservations")
	}
	return fmt.Sprintf("cannot be kept, and is %s short: %s", display.Count(p.Short(), "GPU"),
		strings.Join(causes, "; "))
}

// Undermined lists the bookings that are short of more GPUs than they were before.
func Undermined(before, after map[state.Key]*Prospect) (worse []*Prospect) {
	for key, prospect := range after {
		if was := before[key]; was != nil && prospect.Short() > was.Short() {
			worse = append(worse, prospect)
		}
	}
	return earliestFirst(worse)
}

// RunInto lists the bookings that a job, or a sweep's runs, would run further into with another
// time limit. Somebody who lifts a limit means to run long, whatever their earlier runs tell.
func RunInto(s *state.State, now state.Time, key state.Key, limit time.Duration) (worse []*Prospect) {
	if len(s.Appointments()) == 0 {
		return nil
	}
	s = s.Clone()
	p := newPlanner(s, now)
	var longer []*state.Job
	for _, j := range s.Jobs {
		if j.Key != key && j.Key.Sweep() != key || !j.Holds() || j.Reserve || j.Limit == limit {
			continue
		}
		end := p.expectedEnd(j)
		j.Limit = limit
		if limit == 0 {
			j.Limit = j.Elapsed(now) + max(unforeseen, end.Sub(now)+1)
		}
		if p.expectedEnd(j) > end {
			longer = append(longer, j)
		}
	}
	for _, prospect := range Prospects(s, now) {
		if slices.ContainsFunc(prospect.InTheWay, func(j *state.Job) bool { return slices.Contains(longer, j) }) {
			worse = append(worse, prospect)
		}
	}
	return earliestFirst(worse)
}

func earliestFirst(prospects []*Prospect) []*Prospect {
	slices.SortFunc(prospects, func(a, b *Prospect) int {
		return cmp.Or(cmp.Compare(a.From, b.From), a.Booking.Key.Compare(b.Booking.Key))
	})
	return prospects
}
