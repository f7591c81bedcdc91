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
	"time"

	"gpurun/internal/data/history"
)

// The states of the records in Period.Live.
const (
	Running = history.Running
	Waiting = history.Waiting
)

// Period is a stretch of time, and its jobs.
type Period struct {
	From, To time.Time
	Ended    iter.Seq[history.Line] // there may be too many to hold
	Live     []history.Line         // as if they ended now; read before Ended was
	Outside  []history.Outside

	Keep func(history.Line) bool // if set, only these count
}

// jobs yields each job that counts, once, and the stretches of time that are history.Superseded.
func (p Period) jobs() iter.Seq[history.Line] {
	return func(yield func(history.Line) bool) {
		live := p.liveByKey()
		for r := range p.Ended {
			switch now, isLive := live[keyOf(r)]; {
			case !isLive:
			case !cutShort(r, now):
				delete(live, keyOf(r)) // it has just ended
			case r.Ran <= 0 || now.Includes(r):
				continue
			default:
				r.State = history.Superseded
			}
			if p.counts(r) && !yield(r) {
				return
			}
		}
		for _, r := range p.Live {
			if _, isLive := live[keyOf(r)]; isLive && p.counts(r) && !yield(r) {
				return
			}
		}
	}
}

type key struct{ id, run int64 }

func keyOf(r history.Line) key { return key{r.ID, r.Run} }

func (p Period) liveByKey() map[key]history.Line {
	live := make(map[key]history.Line, len(p.Live))
	for _, r := range p.Live {
		live[keyOf(r)] = r
	}
	return live
}

// cutShort reports whether a line of a live job is from before it was restored.
func cutShort(line, live history.Line) bool {
	return line.State == history.Superseded || line.State == history.Lost && line.Ended.Before(live.Ended)
}

func (p Period) counts(r history.Line) bool {
	if cmp.Or(r.Submitted, began(r)).After(p.To) || p.Keep != nil && !p.Keep(r) {
		return false
	}
	return r.Runs == 0 && !r.Nested && r.SlurmID == "" && gpusOf(r) > 0
}

// gpusOf is the job's size in whole GPUs. One that ended while it waited to run
// again has no list.
func gpusOf(r history.Line) float64 {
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
func began(r history.Line) time.Time {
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
