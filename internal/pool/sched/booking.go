package sched

import (
	"cmp"
	"slices"
	"sort"
	"time"

	"gpurun/internal/data/state"
)

// A booking is promised a number of GPUs. Every plan pencils some in for it anew,
// so a job that overruns only moves it to others. Until it begins they serve the
// jobs that should end in time, and the pre-emptible ones. Nothing else is ever
// stopped for it.

// expectedEnd errs on the late side, since a booking is a promise.
func (p *planner) expectedEnd(j *state.Job) state.Time {
	elapsed := j.Elapsed(p.now)
	if j.Limit > 0 {
		return p.now.Add(max(j.Limit-elapsed, time.Millisecond))
	}
	if length := p.atMost(j); length > elapsed {
		return p.now.Add(length - elapsed)
	}
	return p.now.Add(max(unforeseen, elapsed))
}

// overruns reports whether a job would be in the booking's way when it begins.
func (p *planner) overruns(j *state.Job, a *state.Appointment) bool {
	return mustMakeWay(j, a) && p.expectedEnd(j) > a.Begin
}

func mustMakeWay(j *state.Job, a *state.Appointment) bool {
	mayUseIt := j.UID == a.Booking.UID && !j.Booked || j.Key == a.Booking.Key
	return !j.Preemptible && !mayUseIt
}

func (p *planner) pencilIn() {
	var bookings []*state.Appointment
	for _, a := range p.state.Appointments() {
		p.wakeAt(a.Begin)
		if a.Booking == nil {
			for _, s := range p.slotsOf(a.GPUs) {
				s.drains = append(s.drains, a)
			}
		} else if !a.Opened || p.state.Job(a.Booking.Key) != nil {
			bookings = append(bookings, a)
		}
	}
	if len(bookings) == 0 {
		return
	}
	for _, j := range p.waiting {
		for _, s := range p.slotsOf(j.Force) {
			s.forced = true
		}
	}
	// Among GPUs that are alike, the order of time finds room if there is any.
	slices.SortStableFunc(bookings, func(a, b *state.Appointment) int {
		return cmp.Or(
			trueFirst(a.Opened, b.Opened),
			trueFirst(choosy(a.Booking), choosy(b.Booking)),
			cmp.Compare(a.From, b.From),
		)
	})
	type candidate struct {
		*slot
		rank int
	}
	var fit []candidate
	for _, a := range bookings {
		fit = fit[:0]
		for _, s := range slices.Backward(p.slots) {
			if p.bookable(a, s) {
				fit = append(fit, candidate{s, p.rank(a, s)})
			}
		}
		slices.SortStableFunc(fit, func(x, y candidate) int { return x.rank - y.rank })
		for _, s := range fit[:min(len(fit), a.Booking.Num)] {
			s.bookings = slices.Insert(s.bookings, s.placeOf(a), a)
		}
	}
}

// placeOf is where a booking belongs among the slot's.
func (s *slot) placeOf(a *state.Appointment) int {
	return sort.Search(len(s.bookings), func(i int) bool { return s.bookings[i].From > a.From })
}

func choosy(j *state.Job) bool { return len(j.Force)+len(j.Only)+len(j.Exclude)+len(j.Model) > 0 }

func (p *planner) bookable(a *state.Appointment, s *slot) bool {
	place := s.placeOf(a)
	neighbours := s.bookings[max(place-1, 0):min(place+1, len(s.bookings))]
	reservedThen := func(j *state.Job) bool { return j.Phase == state.Reserved && p.overruns(j, a) }
	return !s.Off && a.Booking.Allows(s.GPU) && !slices.ContainsFunc(neighbours, a.Overlaps) &&
		!slices.ContainsFunc(s.jobs, reservedThen)
}

// drainDuring finds the drain that the GPU is under, or will be under before the booking ends.
func (s *slot) drainDuring(a *state.Appointment) *state.Drain {
	if s.Drain != nil {
		return s.Drain
	}
	for _, coming := range s.drains {
		if coming.Begin < a.End() {
			return coming.Drain
		}
	}
	return nil
}

// rank is lowest for the GPUs that will surely be there, and of those for the ones whose loss is felt least.
func (p *planner) rank(a *state.Appointment, s *slot) (rank int) {
	holds := func(test func(*state.Job) bool) bool { return slices.ContainsFunc(s.jobs, test) }
	for _, drawback := range [...]bool{ // the gravest first
		!holds(func(j *state.Job) bool { return j.Key == a.Booking.Key }),
		!slices.Contains(a.Booking.Force, s.key),
		s.Fault != "" || s.Drain != nil,
		!a.Opened && s.drainDuring(a) != nil,
		s.Legacy != nil || p.outsidersBar(a.Booking, s),
		holds(func(j *state.Job) bool { return p.overruns(j, a) }),
		!slices.Contains(a.Booking.Prefer, s.key),
		a.Opened && holds(func(j *state.Job) bool { return j.UID != a.Booking.UID }),
		len(s.jobs)+len(s.bookings) == 0,
		s.forced,
	} {
		rank *= 2
		if drawback {
			rank++
		}
	}
	return rank
}

// bookedAgainst finds the booking that keeps the job off the GPU, if one does.
func (p *planner) bookedAgainst(j *state.Job, s *slot) *state.Appointment {
	// On its user's booking, a job with no limit is taken to end with that.
	if len(s.bookings) == 0 || j.Booked || j.Preemptible || j.Limit == 0 && bookedBy(j.UID, s) {
		return nil
	}
	end := p.expectedEnd(j)
	for _, a := range s.bookings {
		if a.Begin >= end {
			break
		}
		if !a.Opened && mustMakeWay(j, a) {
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
		return bookedBy(j.UID, s) && s.promised == nil && p.hasRoom(j, s, nil) && p.barrier(j, s) == open &&
			!p.onLoan(s)
	})
}
