// Package usage says who held which GPUs over a period, and what came of it.
//
// Only jobs that hold this machine's GPUs in their own right count. A sweep
// counts through its runs, and a nested job through the job around it. A record
// has totals and no time series, so a job that began before the period counts in
// proportion to the part of its life that falls inside.
package usage

import (
	"cmp"
	"iter"
	"slices"
	"time"

	"gpurun/internal/pool/history"
)

// The states of the records in Period.Live.
const (
	Running = history.Running
	Waiting = history.Waiting
)

// Period is a stretch of time, and its jobs.
type Period struct {
	From, To time.Time
	Ended    []history.Record
	Live     []history.Record // as if they ended now; read before Ended was
	Outside  []history.Outside

	Stream iter.Seq[history.Record]  // if set, it stands for Ended, which may be too long to hold
	Keep   func(history.Record) bool // if set, only these count
}

// jobs yields each job that counts, once.
func (p Period) jobs() iter.Seq[history.Record] {
	return func(yield func(history.Record) bool) {
		type key struct{ id, run int64 }
		over := map[key]bool{}
		for _, r := range p.Live {
			over[key{r.ID, r.Run}] = false
		}
		ended := p.Stream
		if ended == nil {
			ended = slices.Values(p.Ended)
		}
		for r := range ended {
			// A job that was lost earlier may have been restored under its id.
			if _, live := over[key{r.ID, r.Run}]; live && (r.State != history.Lost || !r.Ended.Before(p.Live[0].Ended)) {
				over[key{r.ID, r.Run}] = true
			}
			if p.counts(r) && !yield(r) {
				return
			}
		}
		for _, r := range p.Live {
			if p.counts(r) && !over[key{r.ID, r.Run}] && !yield(r) {
				return
			}
		}
	}
}

func (p Period) counts(r history.Record) bool {
	if cmp.Or(r.Submitted, began(r)).After(p.To) || p.Keep != nil && !p.Keep(r) {
		return false
	}
	return r.Runs == 0 && !r.Nested && r.SlurmID == "" && gpusOf(r) > 0
}

// gpusOf is the job's size in whole GPUs. One that ended while it waited to run
// again has no list.
func gpusOf(r history.Record) float64 {
	count := float64(len(r.GPUs))
	if count == 0 {
		count = float64(r.Num)
	}
	if r.Share > 0 && r.Share < 1 {
		return count * r.Share
	}
	return count
}

// began is when the job first had GPUs, or when it ended if it never did.
func began(r history.Record) time.Time {
	latest := r.Ended.Add(-max(r.Ran, 0))
	if r.Started.IsZero() || r.Started.After(latest) {
		return latest
	}
	return r.Started
}

// overlap is how much of the time from start to end lies in the period.
func (p Period) overlap(start, end time.Time) time.Duration {
	return max(min(end.Sub(p.From), p.To.Sub(p.From))-max(start.Sub(p.From), 0), 0)
}
