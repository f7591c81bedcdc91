package main

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"gpurun/internal/data/state"
	"gpurun/internal/pool/sched"
)

const (
	boot  = state.Time(time.Second) // the trace's zero; a state's zero means never
	never = state.Time(math.MaxInt64)

	sampleTime = 20 * time.Millisecond // from asking the driver to its answer
)

// throughPlan returns each job's wait under gpurun. As on a real machine, a plan
// is made after every arrival, end and sample, and when the last plan asked for
// one. A declared pool has no driver, and so needs no samples.
func throughPlan(trace []job, gpus int, declared bool) ([]time.Duration, error) {
	m := machine{trace: trace, waits: make([]time.Duration, len(trace)), answer: never}
	view, sampled := "driver", boot-1
	if declared {
		view, sampled = "", 0
	}
	for i := range gpus {
		g := &state.GPU{Index: i}
		g.Sampled = sampled
		m.state.GPUs = append(m.state.GPUs, g)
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
		m.now = min(arrival, end, wake, m.answer)
		switch m.now {
		case never:
			return nil, fmt.Errorf("the scheduler left %d jobs waiting on an idle machine", len(m.state.Jobs))
		case m.answer:
			for _, g := range m.state.GPUs {
				g.Sampled = m.now.Add(-sampleTime) // a sample is dated from when it began
			}
			m.answer = never
		case end:
			m.state.Remove(m.running[0], m.now)
			m.running = m.running[1:]
		case arrival:
			j := trace[arrived]
			arrived++
			m.state.Jobs = append(m.state.Jobs, &state.Job{
				Key: state.NewKey(int64(arrived), 0), UID: j.user, At: m.now, Need: state.Need{Num: j.gpus, View: view},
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
	answer    state.Time   // when the driver gives the sample that it has been asked for
	running   []*state.Job // the first to end comes first
}

// plan starts whatever is offered GPUs, until nothing more is.
func (m *machine) plan() {
	for {
		plan := sched.Plan(&m.state, m.now)
		plan.Apply(&m.state, m.now)
		if len(plan.Unsampled) > 0 {
			m.answer = min(m.answer, m.now.Add(sampleTime))
		}
		m.wake = plan.Wake
		if len(plan.Offers) == 0 {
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
