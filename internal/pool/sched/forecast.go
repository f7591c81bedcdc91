package sched

import (
	"cmp"
	"slices"

	"gpurun/internal/data/state"
)

// These bound the work of a forecast. Further ahead it would say little.
const (
	forecastSteps        = 50
	forecastAppointments = 100
)

// Future is what the queue is likely to do. It is rough, and has only what can be told.
type Future struct {
	Starts, Ends map[state.Key]state.Time // a sweep's are its next run's start, and its last run's end
	GPUs         map[state.Key][]string   // that a job which waits is likely to get
}

// Forecast is when each job starts.
func Forecast(s *state.State, now state.Time) map[state.Key]state.Time {
	return foretell(s, now).Starts
}

// foretell plays the queue and the calendar forward with no new arrivals. A job lasts
// as long as it usually does, or else until its time limit. One with neither never
// ends here, so no start that depends on it is foretold.
func foretell(s *state.State, now state.Time) Future {
	f := forecast{
		state: withNearCalendar(s).Clone(), now: now, guesses: guesses{state: s, now: now},
		ends: map[*state.Job]state.Time{}, lastRun: map[state.Key]state.Time{}, endless: map[state.Key]bool{},
	}
	f.Future = Future{map[state.Key]state.Time{}, map[state.Key]state.Time{}, map[state.Key][]string{}}
	for _, g := range f.state.GPUs {
		g.Sampled, g.Freed = now, 0
	}
	for _, j := range slices.Clone(f.state.Jobs) {
		j.AnswerBy = 0 // it is taken to answer
		if j.Phase == state.Offered {
			f.start(j)
		} else if j.Holds() {
			f.foretellEnd(j)
		}
	}
	f.play()
	for _, j := range f.state.Jobs {
		if j.Sweep != nil {
			f.foretellSweepEnd(j)
		}
	}
	return f.Future
}

// withNearCalendar is the state with only its earliest appointments.
func withNearCalendar(s *state.State) *state.State {
	if len(s.Appointments()) <= forecastAppointments {
		return s
	}
	byTime := func(a, b *state.Appointment) int { return cmp.Compare(a.From, b.From) }
	sorted := slices.SortedStableFunc(slices.Values(s.Appointments()), byTime)
	near := *s
	near.Calendar = &state.Calendar{Appointments: sorted[:forecastAppointments]}
	return &near
}

type forecast struct {
	Future
	state   *state.State
	now     state.Time
	guesses guesses                   // from before the forecast, which must not learn from itself
	ends    map[*state.Job]state.Time // when each leaves its GPUs
	lastRun map[state.Key]state.Time  // by sweep, the latest end of a run
	endless map[state.Key]bool        // the sweeps that have a run with no end in sight
}

func (f *forecast) play() {
	waits := func(j *state.Job) bool { return !j.Holds() }
	for step := 0; step < forecastSteps && slices.ContainsFunc(f.state.Jobs, waits); step++ {
		for _, g := range f.state.GPUs {
			g.Sampled = f.now
		}
		plan := Plan(f.state, f.now)
		plan.Apply(f.state, f.now)
		for _, offer := range plan.Offers {
			f.start(offer.Job)
		}
		for _, j := range f.state.Jobs {
			if j.Preemptible && j.EvictedFor != "" && !j.Yielded {
				f.ends[j] = f.now // it leaves within its grace period, which only its keeper knows
				f.forgetEnd(j)    // and it goes on later
			}
		}
		if len(plan.Offers) > 0 {
			continue
		}
		if movedOn := f.moveOn(); !movedOn {
			return
		}
	}
}

func (f *forecast) start(j *state.Job) {
	if _, known := f.Starts[j.Key]; !known {
		f.Starts[j.Key], f.GPUs[j.Key] = f.now, j.GPUs
	}
	if j.Sweep != nil {
		id, _ := j.Key.Split()
		run := &state.Job{Key: state.NewKey(id, j.Sweep.Total+j.Sweep.Left), UID: j.UID, Need: j.Need, Info: j.Info}
		f.state.StartRun(j, run, f.now)
		j = run
	}
	j.Enter(state.Running, "", f.now)
	f.foretellEnd(j)
}

func (f *forecast) foretellEnd(j *state.Job) {
	elapsed := j.Elapsed(f.now)
	length, known := f.guesses.usual(j)
	if !known || f.guesses.outrun(j, elapsed) {
		length = j.Limit
	}
	if length == 0 || j.Phase == state.Paused {
		f.forgetEnd(j)
		return
	}
	end, sweep := f.now.Add(max(length-elapsed, 0)), j.Key.Sweep()
	f.ends[j], f.Ends[j.Key], f.lastRun[sweep] = end, end, max(f.lastRun[sweep], end)
}

func (f *forecast) forgetEnd(j *state.Job) {
	delete(f.Ends, j.Key)
	f.endless[j.Key.Sweep()] = true
}

func (f *forecast) foretellSweepEnd(sweep *state.Job) {
	if end := f.lastRun[sweep.Key]; end != 0 && sweep.Sweep.Left == 0 && !f.endless[sweep.Key] {
		f.Ends[sweep.Key] = end
	}
}

// nextDue is the first moment to come at which a job that is put off may start or an appointment begins, or 0.
func (f *forecast) nextDue() (due state.Time) {
	consider := func(t state.Time) {
		if t > f.now && (due == 0 || t < due) {
			due = t
		}
	}
	for _, j := range f.state.Jobs {
		consider(j.NotBefore)
	}
	for _, a := range f.state.Appointments() {
		consider(a.Begin)
	}
	return due
}

// moveOn goes to the next end or to whatever is due next, and reports whether there is any.
func (f *forecast) moveOn() bool {
	var next *state.Job
	for _, j := range f.state.Jobs {
		if end, known := f.ends[j]; known && (next == nil || end < f.ends[next]) {
			next = j
		}
	}
	switch due := f.nextDue(); {
	case due != 0 && (next == nil || due < f.ends[next]):
		f.now = due
	case next == nil:
		return false
	default:
		f.now = f.ends[next]
		f.end(next)
	}
	f.keepCalendar()
	return true
}

func (f *forecast) end(j *state.Job) {
	f.state.Remove(j, f.now)
	if j.EvictedFor != "" {
		return
	}
	f.state.Resolve(j.Key, "")
	sweep := f.state.Job(j.Key.Sweep())
	ofIt := func(other *state.Job) bool { return other.Key.Sweep() == sweep.Key }
	if sweep != nil && sweep.Sweep != nil && sweep.Sweep.Left == 0 && !slices.ContainsFunc(f.state.Jobs, ofIt) {
		f.foretellSweepEnd(sweep)
		f.end(sweep)
	}
}

func (f *forecast) keepCalendar() {
	for _, a := range f.state.Appointments() {
		switch {
		case a.Begin > f.now || a.Opened:
		case a.Booking != nil:
			f.state.Open(a)
			f.foretellEnd(f.state.Job(a.Booking.Key))
		default:
			for _, g := range f.state.Keyed(a.GPUs) {
				g.Drain = a.Drain
			}
		}
	}
}
