package sched

import (
	"cmp"
	"slices"
	"sort"
	"time"

	"gpurun/internal/data/state"
)

// Others may pass the head for twice the longest recent run, within these bounds.
const (
	minPatience = 2 * time.Second
	maxPatience = 12 * time.Hour
)

// trustInGuesses is how long others may use the GPUs that are kept for the head.
// After that it starts when the jobs on them end, however wrong the guesses were.
const trustInGuesses = 48 * time.Hour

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
		if p.Head == nil || p.leadsBefore(j, p.Head) {
			p.Head = j
		}
	}
	stillHead := p.Head != nil && p.Head.Key == p.state.Head
	if stillHead && (p.state.Keeping || p.now.Sub(p.state.HeadSince) >= p.patience()) {
		p.Keeping, p.shadow, p.likely = true, p.earliestStart(p.Head, p.endOf), p.earliestStart(p.Head, p.likelyEnd)
		p.findSpares()
	}
}

func (p *planner) leadsBefore(a, b *state.Job) bool {
	return cmp.Or(
		cmp.Compare(b.Priority, a.Priority),
		cmp.Compare(p.nextSince(a), p.nextSince(b)),
		cmp.Compare(a.At, b.At),
	) < 0
}

func (p *planner) trusting() bool {
	s := p.state
	return !s.Keeping || s.KeptSince == 0 || p.now.Sub(max(s.KeptSince, s.HeadSince)) < trustInGuesses
}

// findSpares marks the GPUs that the head can do without when it is likely to
// start. The idle ones go first, since only they are of use to others now.
func (p *planner) findSpares() {
	for _, s := range p.slots {
		s.spare = p.trusting() && (p.barrier(p.Head, s) != open || !p.hasRoom(p.Head, s, p.goneInTime))
	}
	for _, s := range p.slots {
		if !s.spare && len(s.jobs) == 0 && p.trusting() && p.likely > p.now {
			s.spare = true
			s.spare = p.enough(p.Head, func(s *slot) bool { return !s.spare })
		}
	}
}

func (p *planner) likelyEnd(j *state.Job) state.Time {
	if j.Preemptible {
		return p.now
	}
	return p.now.Add(p.left(j))
}

func (p *planner) goneInTime(j *state.Job) bool { return p.trusting() && p.likelyEnd(j) <= p.likely }

func (p *planner) nextSince(j *state.Job) state.Time { return cmp.Or(j.NextSince, p.now) }

// mayLead reports whether the job waits only for other jobs to end. Keeping
// GPUs for one that waits for something with no end in sight would waste them.
func (p *planner) mayLead(j *state.Job) bool {
	return j.Num > 0 && p.granted[j] == 0 && !p.overLimit(j) && !p.behindOwn(j) && p.fitsWithout(j, everyJob)
}

func everyJob(*state.Job) bool { return true }

// fitsWithout reports whether the job could start if some others were gone.
func (p *planner) fitsWithout(j *state.Job, gone func(*state.Job) bool) bool {
	usable := func(s *slot) bool { return p.barrier(j, s) == open && p.hasRoom(j, s, gone) }
	return p.lacks(j, gone) == nil && p.enough(j, usable)
}

func (p *planner) longestRecent() (longest time.Duration) {
	for _, ran := range p.state.Recent {
		longest = max(longest, ran)
	}
	return longest
}

func patienceAfter(longest time.Duration) time.Duration {
	return max(2*min(longest, maxPatience/2), minPatience)
}

func (p *planner) patience() time.Duration {
	longest := p.longestRecent()
	for _, j := range p.holders {
		if len(j.GPUs) > 0 && !j.Preemptible {
			longest = max(longest, j.Elapsed(p.now))
		}
	}
	return patienceAfter(longest)
}

// endOf is when a job's time limit ends it. One without may end at any moment.
func (p *planner) endOf(j *state.Job) state.Time {
	if j.Limit == 0 || j.Preemptible {
		return p.now
	}
	return p.now.Add(max(j.Limit-j.Elapsed(p.now), 0))
}

// earliestStart is the first moment that the job could start, if the others end then.
func (p *planner) earliestStart(j *state.Job, endOf func(*state.Job) state.Time) state.Time {
	ends := []state.Time{p.now}
	for _, holder := range p.holders {
		ends = append(ends, endOf(holder))
	}
	slices.Sort(ends)
	i := sort.Search(len(ends), func(i int) bool {
		return p.fitsWithout(j, func(other *state.Job) bool { return endOf(other) <= ends[i] })
	})
	if i == len(ends) {
		return p.now
	}
	return ends[i]
}

// keptFrom reports whether the GPU is kept for the head, and so not for this job.
func (p *planner) keptFrom(j *state.Job, s *slot) bool {
	if !p.Keeping || s.spare || j.Preemptible || p.mayPass(j) {
		return false
	}
	return p.barrier(p.Head, s) == open && !p.holdsUpHead(j)
}

// mayPass reports whether the job may have what is kept for the head: it ranks
// higher, or it should end before the head could start.
func (p *planner) mayPass(j *state.Job) bool {
	return j == p.Head || j.Priority > p.Head.Priority ||
		p.trusting() && (j.Limit > 0 && p.now.Add(j.Limit-j.Ran) <= p.shadow || p.likelyEnd(j) < p.likely)
}

// holdsUpHead reports whether the job was queued by one that may be waiting for
// it, and the head needs the GPUs of such jobs. Keeping it out would be a deadlock.
func (p *planner) holdsUpHead(j *state.Job) bool {
	origin := p.state.Job(j.From)
	if origin == nil || len(origin.GPUs) == 0 {
		return false
	}
	// Jobs that each queue the next would pass for ever, so one that has itself
	// passed the head is first given the time to end.
	hasPassed := p.state.KeptSince != 0 && origin.At > p.state.KeptSince
	if hasPassed && p.now.Sub(j.At) < patienceAfter(p.longestRecent()) {
		return false
	}
	return !p.fitsWithout(p.Head, func(holder *state.Job) bool { return !p.origins[holder.Key] })
}
