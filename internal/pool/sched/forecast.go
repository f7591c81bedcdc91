package sched

import (
	"slices"

	"gpurun/internal/data/state"
)

// forecastSteps bounds the work of a forecast. Further ahead it would say little.
const forecastSteps = 50

// Forecast plays the queue forward with no new arrivals, and returns when each
// job starts. A job lasts as long as it usually does, or else until its time limit.
// One with neither never ends here, so no start that depends on it is foretold.
func Forecast(s *state.State, now state.Time) map[state.Key]state.Time {
	f := forecast{
		state: s.Clone(), now: now, guesses: guesses{state: s, now: now},
		starts: map[state.Key]state.Time{}, ends: map[*state.Job]state.Time{},
	}
	for _, g := range f.state.GPUs {
		g.Sampled, g.Freed = now, 0
	}
	for _, j := range slices.Clone(f.state.Jobs) {
		j.AnswerBy = 0 // it is taken to answer
		if j.Phase == state.Offered {
			f.start(j)
		} else if j.Holds() && j.Phase != state.Paused {
			f.foretellEnd(j)
		}
	}
	for range forecastSteps {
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
			}
		}
		if len(plan.Offers) > 0 {
			continue
		}
		if movedOn := f.endNext(); !movedOn {
			break
		}
	}
	return f.starts
}

type forecast struct {
	state   *state.State
	now     state.Time
	guesses guesses // from before the forecast, which must not learn from itself
	starts  map[state.Key]state.Time
	ends    map[*state.Job]state.Time
}

func (f *forecast) start(j *state.Job) {
	if _, known := f.starts[j.Key]; !known {
		f.starts[j.Key] = f.now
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
	// A job that has outrun its usual time could end at any moment, or never.
	length, known := f.guesses.usual(j)
	withinLimit := j.Limit == 0 || length < j.Limit
	if known && !j.Reserve && length > elapsed && withinLimit {
		f.ends[j] = f.now.Add(length - elapsed)
	} else if j.Limit > 0 {
		f.ends[j] = f.now.Add(max(j.Limit-elapsed, 0))
	}
}

// nextDue is the first moment to come at which a job that is put off may start, or 0.
func (f *forecast) nextDue() (due state.Time) {
	for _, j := range f.state.Jobs {
		if j.NotBefore > f.now && (due == 0 || j.NotBefore < due) {
			due = j.NotBefore
		}
	}
	return due
}

// endNext moves on to the next end, or job that is due, and reports whether there is one.
func (f *forecast) endNext() bool {
	var next *state.Job
	for _, j := range f.state.Jobs {
		if end, known := f.ends[j]; known && (next == nil || end < f.ends[next]) {
			next = j
		}
	}
	if due := f.nextDue(); due != 0 && (next == nil || due < f.ends[next]) {
		f.now = due
		return true
	}
	if next == nil {
		return false
	}
	f.now = f.ends[next]
	f.state.Remove(next, f.now)
	if next.EvictedFor == "" {
		f.state.Resolve(next.Key, "")
	}
	return true
}
