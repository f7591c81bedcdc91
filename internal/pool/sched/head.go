package sched

import (
	"cmp"
	"slices"
	"time"

	"gpurun/internal/pool/state"
)

// Others may pass the head for twice the longest recent run, within these bounds.
const (
	minPatience = 2 * time.Second
	maxPatience = 12 * time.Hour
)

// chooseHead picks, of each user's next job, the one of highest priority that
// has been its user's next for longest.
func (p *planner) chooseHead(l *line) {
	p.Head, p.Next, p.Keeping = nil, nil, false
	for _, lane := range l.lanes {
		i := slices.IndexFunc(lane.jobs, p.mayLead)
		if i < 0 {
			continue
		}
		j := lane.jobs[i]
		if j.NextSince == 0 {
			p.Next = append(p.Next, j)
		}
		if p.Head == nil || cmp.Or(cmp.Compare(p.Head.Priority, j.Priority),
			cmp.Compare(p.nextSince(j), p.nextSince(p.Head)), cmp.Compare(j.At, p.Head.At)) < 0 {
			p.Head = j
		}
	}
	if p.Head != nil && p.Head.Key == p.state.Head && (p.state.Keeping || p.now.Sub(p.state.HeadSince) >= p.patience()) {
		p.Keeping, p.shadow = true, p.earliestStart(p.Head)
	}
}

func (p *planner) nextSince(j *state.Job) state.Time { return cmp.Or(j.NextSince, p.now) }

// mayLead reports whether the job waits only for other jobs to end. Keeping
// GPUs for one that waits for something with no end in sight would waste them.
func (p *planner) mayLead(j *state.Job) bool {
	return j.Num > 0 && p.granted[j] == 0 && !p.overLimit(j) && !p.behindOwn(j) && p.fitsWithout(j, everyJob)
}

func everyJob(*state.Job) bool { return true }

// fitsWithout reports whether the job could start if some others were gone.
func (p *planner) fitsWithout(j *state.Job, gone func(*state.Job) bool) bool {
	_, fits := p.choose(j, func(s *slot) bool { return p.barrier(j, s) == open && p.hasRoom(j, s, gone) })
	return fits
}

func (p *planner) patience() time.Duration {
	var longest time.Duration
	for _, ran := range p.state.Recent {
		longest = max(longest, ran)
	}
	for _, j := range p.holders {
		if len(j.GPUs) > 0 && !j.Preemptible {
			longest = max(longest, j.Elapsed(p.now))
		}
	}
	return max(2*min(longest, maxPatience/2), minPatience)
}

// endOf is when a job's time limit ends it. One without may end at any moment.
func (p *planner) endOf(j *state.Job) state.Time {
	if j.Limit == 0 || j.Preemptible {
		return p.now
	}
	return p.now.Add(max(j.Limit-j.Elapsed(p.now), 0))
}

// earliestStart is the first moment that the job could start, if every job
// with a time limit uses it up.
func (p *planner) earliestStart(j *state.Job) state.Time {
	ends := []state.Time{p.now}
	for _, holder := range p.holders {
		ends = append(ends, p.endOf(holder))
	}
	slices.Sort(ends)
	for _, end := range slices.Compact(ends) {
		if p.fitsWithout(j, func(other *state.Job) bool { return p.endOf(other) <= end }) {
			return end
		}
	}
	return p.now
}

// keptFrom reports whether the GPU is kept for the head, and so not for this job.
func (p *planner) keptFrom(j *state.Job, s *slot) bool {
	if !p.Keeping || j == p.Head || j.Preemptible || j.Priority > p.Head.Priority ||
		j.Limit > 0 && p.now.Add(j.Limit-j.Ran) <= p.shadow {
		return false
	}
	return p.barrier(p.Head, s) == open && !p.holdsUpHead(j)
}

// holdsUpHead reports whether the job was queued by one that may be waiting for
// it, and the head needs the GPUs of such jobs. Keeping it out would be a deadlock.
func (p *planner) holdsUpHead(j *state.Job) bool {
	if origin := p.state.Job(j.From); origin == nil || len(origin.GPUs) == 0 {
		return false
	}
	return !p.fitsWithout(p.Head, func(holder *state.Job) bool { return !p.origins[holder.Key] })
}
