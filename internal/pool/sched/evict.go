package sched

import (
	"cmp"
	"slices"

	"gpurun/internal/data/state"
)

// makeRoom evicts the fewest and youngest pre-emptible jobs that let this one
// start, and nobody if that is not enough. The GPUs are then promised to it, so
// no other pre-emptible job moves in while they are cleared.
func (p *planner) makeRoom(j *state.Job) {
	if j.Preemptible || p.inside(j) || p.beingCleared(j) || p.mayNeedNoRoom(j) {
		return
	}
	var leaving, candidates []*state.Job
	for _, other := range p.holders {
		switch {
		case !other.Preemptible || !other.Holds() || p.inside(other) || other.Yielded || other.Away:
		case p.leaving(other):
			leaving = append(leaving, other)
		default:
			candidates = append(candidates, other)
		}
	}
	if len(leaving)+len(candidates) == 0 {
		return
	}
	without := func(some ...[]*state.Job) func(*state.Job) bool {
		gone := map[*state.Job]bool{}
		for _, other := range slices.Concat(some...) {
			gone[other] = true
		}
		return func(other *state.Job) bool { return gone[other] }
	}
	fits := func(gone func(*state.Job) bool) bool {
		freesHost := func(other *state.Job) bool {
			return gone(other) && (!other.YieldsByPausing || j.RAMMiB <= 0 || other.RAMMiB <= 0)
		}
		return p.lacks(j, freesHost) == nil && p.enough(j, func(s *slot) bool { return p.available(j, s, gone) })
	}
	// Its own victims first, or it could take those of a job that has no other choice.
	own := slices.DeleteFunc(slices.Clone(leaving), func(other *state.Job) bool { return other.EvictedFor != j.Key })
	gone := without(own)
	if !fits(gone) {
		if !fits(without(leaving, candidates)) {
			return
		}
		slices.SortStableFunc(candidates, func(a, b *state.Job) int {
			return cmp.Compare(a.Elapsed(p.now), b.Elapsed(p.now))
		})
		victims := fewest(candidates, func(victims []*state.Job) bool { return fits(without(leaving, victims)) })
		for _, victim := range victims {
			p.Evictions = append(p.Evictions, Eviction{victim, j})
		}
		gone = without(leaving, victims)
	}
	slots, _ := p.choose(j, func(s *slot) bool { return p.available(j, s, gone) })
	for _, s := range slots {
		s.promised = j
	}
	// One that stops by itself, after Ctrl-C say, has no deadline until it is asked.
	for _, other := range leaving {
		inTheWay := slices.ContainsFunc(slots, func(s *slot) bool { return slices.Contains(s.jobs, other) })
		if inTheWay && !p.evicted(other) {
			p.Evictions = append(p.Evictions, Eviction{other, j})
		}
	}
	p.cleared = append(p.cleared, j)
}

func (p *planner) leaving(j *state.Job) bool {
	return j.Phase == state.Stopping || p.evicted(j)
}

func (p *planner) evicted(j *state.Job) bool {
	return j.EvictedFor != "" || slices.ContainsFunc(p.Evictions, func(e Eviction) bool { return e.Victim == j })
}

// mayNeedNoRoom reports whether the job should first see what becomes of the GPUs
// that are being cleared: it may fit on them too, or they may take its user to the limit.
func (p *planner) mayNeedNoRoom(j *state.Job) bool {
	due, beside := 0, 0
	for _, s := range p.slots {
		first := s.promised
		if first == nil {
			continue
		}
		if first.UID == j.UID && !p.hasUser(s, j.UID) {
			due++
		}
		if j.Shares() && first.Shares() && p.barrier(j, s) == open && promise(j, s)+promise(first, s) <= capacity(s) {
			beside++
		}
	}
	return j.Num > 0 && beside >= j.Num || due > 0 && p.pastLimit(j, due)
}

// fewest finds a smallest subset that is enough, favouring those that come
// first. All the candidates together are enough.
func fewest(candidates []*state.Job, enough func([]*state.Job) bool) []*state.Job {
	budget := 2000 // subsets to try; the plan is made under the lock
	// search adds size more of the first below candidates, the last as early as can be.
	var search func(set []*state.Job, below, size int) ([]*state.Job, bool)
	search = func(set []*state.Job, below, size int) ([]*state.Job, bool) {
		if size == 0 {
			budget--
			return set, enough(set)
		}
		for i := size - 1; i < below && budget > 0; i++ {
			if found, ok := search(append(set, candidates[i]), i, size-1); ok {
				return found, true
			}
		}
		return nil, false
	}
	for size := 0; size < len(candidates) && budget > 0; size++ {
		if found, ok := search(nil, len(candidates), size); ok {
			return found
		}
	}
	// Too many to search: spare each that is not needed, the oldest first.
	set := candidates
	for i := len(set) - 1; i >= 0; i-- {
		if smaller := slices.Delete(slices.Clone(set), i, i+1); enough(smaller) {
			set = smaller
		}
	}
	return set
}

// fitsBack reports whether the memory that the job had is known to be free. A
// restore that runs out of it can leave the process stuck for good.
func fitsBack(j *state.Job, s *slot) bool {
	return j.Usage != nil && j.Usage.PeakMiB > 0 && s.TotalMiB > 0 && s.OutsideMiB+j.Usage.PeakMiB <= s.UsableMiB
}

// Releasable lists the claims that releasing a GPU drops. Whoever calls off a drain
// does not mean to give a running job's GPU away, so that takes a second release.
func Releasable(s *state.State, g *state.GPU) []*state.Job {
	return slices.DeleteFunc(s.Claimants(g), func(j *state.Job) bool {
		return !j.Holds() || g.Drain != nil && !j.Reserve
	})
}

// MayResume reports whether a paused job, for which no keeper asks, may go on.
func MayResume(s *state.State, now state.Time, key state.Key) bool {
	s = s.Clone()
	j := s.Job(key)
	j.Away = false
	return !j.Yielded && !newPlanner(s, now).lending(j) || slices.Contains(Plan(s, now).Resumed, j)
}

// mayResume reports whether nobody wants a yielded job's GPUs any more.
func (p *planner) mayResume(j *state.Job) bool {
	if p.blind() || p.lending(j) || j.Away {
		return false
	}
	if j.Preemptible && j.CPUs > 0 && p.cpusTakenFrom(j) {
		return false
	}
	slots := p.slotsOf(j.GPUs)
	for _, s := range slots {
		if s.Drain != nil && s.Drain.Vacate {
			return false
		}
		// A frozen job never let go of its memory, so nobody can have moved in.
		if j.Offloaded && p.takenFrom(j, s) {
			return false
		}
	}
	if j.Offloaded && !p.sampled(j, slots) {
		p.Unsampled = append(p.Unsampled, j)
		return false
	}
	return true
}

// cpusTakenFrom reports whether others have a yielded job's CPUs, or are about to.
func (p *planner) cpusTakenFrom(j *state.Job) bool {
	cpus := &resources[0]
	promised := slices.ContainsFunc(p.cleared, func(first *state.Job) bool { return first.CPUs > 0 })
	return promised || int64(j.CPUs) > p.free(cpus, j, nil)
}

// takenFrom is the same for one of an offloaded job's GPUs.
func (p *planner) takenFrom(j *state.Job, s *slot) bool {
	itself := func(other *state.Job) bool { return other == j }
	if s.promised != nil || s.Legacy != nil || !p.hasRoom(j, s, itself) {
		return true
	}
	return p.outsidersBar(j, s) && (j.Preemptible || j.Checkpoint && !fitsBack(j, s))
}
