package main

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"gpurun/internal/pool/sched"
	"gpurun/internal/pool/state"
)

const (
	boot  = state.Time(time.Second) // the trace's zero; a state's zero means never
	never = state.Time(math.MaxInt64)
)

// throughPlan returns each job's wait under gpurun. As on a real machine, a plan
// is made after every arrival and every end, and when the last plan asked for one.
func throughPlan(trace []job, gpus int) ([]time.Duration, error) {
	m := machine{trace: trace, waits: make([]time.Duration, len(trace))}
	for i := range gpus {
		m.state.GPUs = append(m.state.GPUs, &state.GPU{Index: i})
	}
	for arrived := 0; arrived < len(trace) || len(m.state.Jobs) > 0; m.plan() {
		arrival, end, wake := never, never, never
		if arrived < len(trace) {
			arrival = boot.Add(trace[arrived].submit)
		}
		if len(m.running) > 0 {
			end = m.end(m.running[0])
		}
		if m.wake != 0 {
			wake = m.wake
		}
		switch m.now = min(arrival, end, wake); m.now {
		case never:
			return nil, fmt.Errorf("the scheduler left %d jobs waiting on an idle machine", len(m.state.Jobs))
		case end:
			m.state.Remove(m.running[0], m.now)
			m.running = m.running[1:]
		case arrival:
			j := trace[arrived]
			arrived++
			m.state.Jobs = append(m.state.Jobs, &state.Job{
				Key: state.NewKey(int64(arrived), 0), UID: j.user, At: m.now, Need: state.Need{Num: j.gpus},
			})
		}
	}
	return m.waits, nil
}

type machine struct {
	trace     []job
	waits     []time.Duration
	state     state.State
	now, wake state.Time
	running   []*state.Job // the first to end comes first
}

// plan starts whatever is offered GPUs, until nothing more is.
func (m *machine) plan() {
	for {
		plan := sched.Plan(&m.state, m.now)
		plan.Apply(&m.state, m.now)
		if m.wake = plan.Wake; len(plan.Offers) == 0 {
			return
		}
		for _, offer := range plan.Offers {
			j := offer.Job
			j.Enter(state.Running, "", m.now)
			m.waits[lineOf(j)] = m.now.Sub(j.At)
			m.running = append(m.running, j)
		}
		slices.SortStableFunc(m.running, func(a, b *state.Job) int { return cmp.Compare(m.end(a), m.end(b)) })
	}
}

func (m *machine) end(j *state.Job) state.Time { return j.Since.Add(m.trace[lineOf(j)].length) }

func lineOf(j *state.Job) int64 {
	id, _ := j.Key.Split()
	return id - 1
}

// firstComeFirstServed returns each job's wait if none may start before an earlier one.
func firstComeFirstServed(trace []job, gpus int) []time.Duration {
	waits := make([]time.Duration, len(trace))
	freeAt := make([]time.Duration, gpus)
	var start time.Duration
	for i, j := range trace {
		slices.Sort(freeAt)
		start = max(start, j.submit, freeAt[j.gpus-1])
		waits[i] = start - j.submit
		for g := range j.gpus {
			freeAt[g] = start + j.length
		}
	}
	return waits
}
