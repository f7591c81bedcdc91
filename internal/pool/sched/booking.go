package sched

import (
	"cmp"
	"slices"
	"time"

	"gpurun/internal/data/state"
)

// A booking is promised a number of GPUs. Every plan pencils some in for it anew,
// so a job that overruns only moves it to others. Until it begins they serve the
// jobs that should end in time, and the pre-emptible ones. Nothing else is ever
// stopped for it.

// unforeseen is how long a job is taken to run if nothing tells.
const unforeseen = 24 * time.Hour

// expectedEnd errs on the late side, since a booking is a promise.
func (p *planner) expectedEnd(j *state.Job) state.Time {
	if j.Limit > 0 {
		return p.now.Add(max(j.Limit-j.Elapsed(p.now), time.Millisecond))
	}
	return p.now.Add(max(unforeseen, j.Elapsed(p.now)))
}

// overruns reports whether a job would be in the booking's way when it begins.
func (p *planner) overruns(j *state.Job, a *state.Appointment) bool {
	mayUseIt := j.UID == a.Booking.UID && !j.Booked || j.Key == a.Booking.Key
	return !j.Preemptible && !mayUseIt && p.expectedEnd(j) > a.Begin
}

// pencilIn returns how many GPUs the bookings are short of.
func (p *planner) pencilIn() (missing int) {
	bookings := slices.DeleteFunc(slices.Clone(p.state.Appointments()), func(a *state.Appointment) bool {
		p.wakeAt(a.Begin)
		return a.Booking == nil || a.Opened && p.state.Job(a.Booking.Key) == nil
	})
	// Among GPUs that are alike, the order of time finds room if there is any.
	slices.SortStableFunc(bookings, func(a, b *state.Appointment) int {
		return cmp.Or(
			trueFirst(a.Opened, b.Opened),
			trueFirst(choosy(a.Booking), choosy(b.Booking)),
			cmp.Compare(a.From, b.From),
		)
	})
	for _, a := range bookings {
		fit := slices.DeleteFunc(slices.Clone(p.slots), func(s *slot) bool { return !p.bookable(a, s) })
		slices.Reverse(fit)
		slices.SortStableFunc(fit, func(x, y *slot) int { return slices.Compare(p.rank(a, x), p.rank(a, y)) })
		for _, s := range fit[:min(len(fit), a.Booking.Num)] {
			s.bookings = append(s.bookings, a)
		}
		missing += max(a.Booking.Num-len(fit), 0)
	}
	return missing
}

func choosy(j *state.Job) bool { return len(j.Force)+len(j.Only)+len(j.Exclude)+len(j.Model) > 0 }

func (p *planner) bookable(a *state.Appointment, s *slot) bool {
	drained := slices.ContainsFunc(p.state.Appointments(), func(d *state.Appointment) bool {
		return d.Drain != nil && d.Drain.UID != a.Booking.UID && d.Begin < a.End() && slices.Contains(d.GPUs, s.key)
	})
	return !s.Off && a.Booking.Allows(s.GPU) && (!drained || a.Opened) && !slices.ContainsFunc(s.bookings, a.Overlaps) &&
		!slices.ContainsFunc(s.jobs, func(j *state.Job) bool { return j.Phase == state.Reserved && p.overruns(j, a) })
}

// rank puts first the GPUs that will surely be there, and of those the ones whose loss is felt least.
func (p *planner) rank(a *state.Appointment, s *slot) []int {
	last := func(bad bool) int { return trueFirst(!bad, true) }
	holds := func(test func(*state.Job) bool) bool { return slices.ContainsFunc(s.jobs, test) }
	return []int{
		last(!holds(func(j *state.Job) bool { return j.Key == a.Booking.Key })),
		last(!slices.Contains(a.Booking.Force, s.key)),
		last(s.Fault != "" || s.Drain != nil || s.Legacy != nil || p.outsidersBar(a.Booking, s)),
		last(holds(func(j *state.Job) bool { return p.overruns(j, a) })),
		last(!slices.Contains(a.Booking.Prefer, s.key)),
		last(a.Opened && holds(func(j *state.Job) bool { return j.UID != a.Booking.UID })),
		last(len(s.jobs)+len(s.bookings) == 0),
		last(slices.ContainsFunc(p.waiting, func(j *state.Job) bool { return slices.Contains(j.Force, s.key) })),
	}
}

// bookedAgainst finds the booking that keeps the job off the GPU, if one does.
func (p *planner) bookedAgainst(j *state.Job, s *slot) *state.Appointment {
	// On its user's booking, a job with no limit is taken to end with that.
	if len(s.bookings) == 0 || j.Booked || j.Limit == 0 && bookedBy(j.UID, s) {
		return nil
	}
	for _, a := range s.bookings {
		if !a.Opened && p.overruns(j, a) {
			return a
		}
	}
	return nil
}

func bookedBy(uid int, s *slot) bool {
	return slices.ContainsFunc(s.jobs, func(b *state.Job) bool { return b.Booked && b.UID == uid })
}

// honourBookings gives those that have begun the GPUs that they still lack, ahead of everybody.
func (p *planner) honourBookings() {
	for _, s := range p.slots {
		i := slices.IndexFunc(s.bookings, func(a *state.Appointment) bool { return a.Opened })
		if i < 0 {
			continue
		}
		booking := p.state.Job(s.bookings[i].Booking.Key)
		if slices.Contains(s.jobs, booking) || p.blind() || p.barrier(booking, s) != open {
			continue
		}
		switch {
		case !p.hasRoom(booking, s, nil) || p.onLoan(s):
			p.clearFor(booking, s)
		case !p.sampled(booking, []*slot{s}):
			p.Unsampled, s.promised = append(p.Unsampled, booking), booking
		default:
			p.Claims = append(p.Claims, Offer{booking, []string{s.key}})
			p.occupy(booking, []*slot{s})
		}
	}
}

func (p *planner) clearFor(booking *state.Job, s *slot) {
	s.promised = booking
	if !p.hasRoom(booking, s, func(j *state.Job) bool { return j.Preemptible && !j.Away }) {
		return
	}
	for _, j := range s.jobs {
		if j.Holds() && p.inTheWay(j, booking) && j.EvictedFor == "" && !j.Yielded {
			p.Evictions = append(p.Evictions, Eviction{j, booking})
		}
	}
}

// onOwnBooking chooses among the GPUs that the job's user has booked, for which
// it waits for nobody and which count against no limit.
func (p *planner) onOwnBooking(j *state.Job) ([]*slot, bool) {
	if len(p.state.Appointments()) == 0 || j.Num == 0 || p.inside(j) {
		return nil, false
	}
	return p.choose(j, func(s *slot) bool {
		return bookedBy(j.UID, s) && s.promised == nil && p.hasRoom(j, s, nil) && p.barrier(j, s) == open && !p.onLoan(s)
	})
}

// Shortfall is how many GPUs the bookings cannot be promised.
func Shortfall(s *state.State, now state.Time) int { return newPlanner(s, now).pencilIn() }

// Pencilled lists the GPUs that a booking is now to have, and the jobs that may not have left them in time.
func Pencilled(s *state.State, now state.Time, key state.Key) (gpus []*state.GPU, overrunning []state.Key) {
	p := newPlanner(s, now)
	p.pencilIn()
	for _, slot := range p.slots {
		i := slices.IndexFunc(slot.bookings, func(a *state.Appointment) bool { return a.Booking.Key == key })
		if i < 0 {
			continue
		}
		gpus = append(gpus, slot.GPU)
		for _, j := range slot.jobs {
			if p.overruns(j, slot.bookings[i]) && !slices.Contains(overrunning, j.Key) {
				overrunning = append(overrunning, j.Key)
			}
		}
	}
	return gpus, overrunning
}
