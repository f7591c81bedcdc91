package state

import (
	"slices"
	"time"

	"gpurun/internal/sys/wire"
)

// Calendar is what has been arranged and has no process to keep it. It also has a file
// of its own, which outlives the state. A booking is not among the jobs until it begins:
// until then it has no place in line, and the last release would drop it as a dead job.
type Calendar struct {
	Appointments []*Appointment
	Doubted      []*Appointment // bookings that are past, unless the time of day is wrong
	Standing     *Standing      // nil until there has been something to copy
	unknown      wire.Unknown
}

// Fields implements wire.Object.
func (c *Calendar) Fields(codec *wire.Codec) *wire.Unknown {
	wire.Objects(codec, "appointments", &c.Appointments)
	wire.Objects(codec, "doubted", &c.Doubted)
	wire.Nested(codec, "standing", &c.Standing)
	return &c.unknown
}

// Appointment is a booking, or a drain that has yet to begin.
type Appointment struct {
	From  int64 // Unix milliseconds, and
	Begin Time  // the same by the state's clock

	FirstBegin Time // Begin as it was before the time of day was changed

	Booking *Job
	Opened  bool // it has been put among the jobs, as a reservation

	Drain *Drain
	GPUs  []string

	unknown wire.Unknown
}

// Fields implements wire.Object.
func (a *Appointment) Fields(c *wire.Codec) *wire.Unknown {
	wire.Int(c, "from", &a.From)
	wire.Int(c, "begin", &a.Begin)
	wire.Int(c, "first_begin", &a.FirstBegin)
	wire.Nested(c, "booking", &a.Booking)
	wire.Bool(c, "opened", &a.Opened)
	wire.Nested(c, "drain", &a.Drain)
	wire.Strings(c, "gpus", &a.GPUs)
	return &a.unknown
}

// End is when a booking is over.
func (a *Appointment) End() Time { return a.Begin.Add(a.Booking.Limit) }

// Overlaps reports whether two bookings have a moment in common.
func (a *Appointment) Overlaps(b *Appointment) bool {
	return a.From < b.From+b.Booking.Limit.Milliseconds() && b.From < a.From+a.Booking.Limit.Milliseconds()
}

// Appointments lists all of them.
func (s *State) Appointments() []*Appointment {
	if s.Calendar == nil {
		return nil
	}
	return s.Calendar.Appointments
}

// Coming finds a booking that has not begun, or returns nil.
func (s *State) Coming(key Key) *Appointment {
	for _, a := range s.Appointments() {
		if a.Booking != nil && a.Booking.Key == key && !a.Opened {
			return a
		}
	}
	return nil
}

// Open puts a booking among the jobs. The plan then gives it its GPUs.
func (s *State) Open(a *Appointment) {
	entry := *a.Booking
	entry.Booked, entry.View, entry.Task = true, s.View, &Task{Started: a.From}
	entry.Enter(Reserved, "", a.Begin)
	a.Opened, s.Jobs = true, append(s.Jobs, &entry)
}

// Close takes a booking that has begun too soon from among the jobs again.
func (s *State) Close(a *Appointment, now Time) {
	entry := s.Job(a.Booking.Key)
	s.Unclaim(entry, now)
	a.Opened, s.Jobs = false, slices.DeleteFunc(s.Jobs, func(j *Job) bool { return j == entry })
}

// Claim gives a booking that has begun more of its GPUs.
func (j *Job) Claim(gpus []string, now Time) {
	late := j.Elapsed(now)
	if len(j.GPUs) == 0 && j.Task != nil {
		j.Task.Started += late.Milliseconds()
	}
	j.GPUs, j.Lacked = append(j.GPUs, gpus...), j.Lacked+time.Duration(len(gpus))*late
}

// Charged is for how long the job has had its GPUs. For a booking that is their mean,
// since it may get them late, one by one, or not at all.
func (j *Job) Charged(now Time) time.Duration {
	switch {
	case !j.Booked:
		return j.Elapsed(now)
	case len(j.GPUs) == 0:
		return 0
	}
	return max(j.Elapsed(now)-j.Lacked/time.Duration(len(j.GPUs)), 0)
}

// OnBooking reports whether the job runs on GPUs that its user has booked.
func (s *State) OnBooking(j *Job) bool {
	return !j.Booked && len(j.GPUs) > 0 && slices.ContainsFunc(s.Jobs, func(b *Job) bool {
		return b.Booked && b.UID == j.UID && b.Covers(j)
	})
}

// Keyed lists the GPUs with these keys that the state has.
func (s *State) Keyed(keys []string) []*GPU { return s.Claimed(&Job{Progress: Progress{GPUs: keys}}) }
