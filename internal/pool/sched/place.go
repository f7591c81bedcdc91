package sched

import (
	"cmp"
	"math"
	"slices"

	"gpurun/internal/data/state"
)

// enough reports whether choose would succeed, at a fraction of its cost.
func (p *planner) enough(j *state.Job, usable func(*slot) bool) bool {
	free, forced := 0, 0
	for _, s := range p.slots {
		if usable(s) {
			free++
			if slices.Contains(j.Force, s.key) {
				forced++
			}
		}
	}
	return free >= j.Num && (len(j.Force) > j.Num || forced == len(j.Force))
}

// choose picks the job's GPUs among the usable ones: the forced, and then, away from
// where it has failed, the preferred and the best placed.
func (p *planner) choose(j *state.Job, usable func(*slot) bool) (chosen []*slot, fits bool) {
	free := p.room[:0]
	for _, s := range p.slots {
		if usable(s) {
			free = append(free, s)
		}
	}
	p.room = free
	if len(free) < j.Num {
		return nil, false
	}
	take := func(key string) bool {
		i := slices.IndexFunc(free, func(s *slot) bool { return s.key == key })
		if i >= 0 && len(chosen) < j.Num {
			chosen = append(chosen, free[i])
			free = slices.Delete(free, i, i+1)
		}
		return i >= 0
	}
	if len(j.Force) <= j.Num {
		for _, key := range j.Force {
			if taken := take(key); !taken {
				return nil, false
			}
		}
	}
	for _, key := range slices.Backward(j.FailedOn) {
		i := slices.IndexFunc(free, func(s *slot) bool { return s.key == key })
		if i >= 0 && len(chosen)+len(free) > j.Num {
			free = slices.Delete(free, i, i+1)
		}
	}
	for _, key := range slices.Concat(j.Prefer, j.Force) {
		take(key)
	}
	switch missing := j.Num - len(chosen); {
	case missing == 0:
		return chosen, true
	case j.Shares():
		slices.SortStableFunc(free, byPacking)
		return append(chosen, free[:missing]...), true
	case j.Num == 1:
		return []*slot{loneliest(free)}, true
	default:
		return append(chosen, bestConnected(chosen, free, missing)...), true
	}
}

// byPacking puts first the fullest shared card, then the smallest MIG instance,
// so that whole cards stay free.
func byPacking(a, b *slot) int {
	used := func(s *slot) bool { return len(s.jobs) > 0 || s.Outside }
	left := func(s *slot) int64 {
		if !used(s) && !s.MIG() {
			return 0
		}
		room := capacity(s) - s.OutsideMiB
		for _, j := range s.jobs {
			room -= load(j, s)
		}
		return room
	}
	return cmp.Or(trueFirst(used(a), used(b)), trueFirst(a.MIG(), b.MIG()), cmp.Compare(left(a), left(b)))
}

func link(a, b *slot) int64 {
	if a.MIG() || b.MIG() || b.Index < 0 || b.Index >= len(a.Links) {
		return 0
	}
	return a.Links[b.Index]
}

func linksTo(s *slot, others []*slot) (sum int64) {
	if len(s.Links) == 0 {
		return 0
	}
	for _, other := range others {
		sum += link(s, other)
	}
	return sum
}

// loneliest is the GPU whose loss does the least harm to the sets that remain.
func loneliest(free []*slot) *slot {
	return slices.MinFunc(free, func(a, b *slot) int {
		return cmp.Or(trueFirst(len(a.jobs) == 0, len(b.jobs) == 0), trueFirst(!a.MIG(), !b.MIG()),
			cmp.Compare(linksTo(a, free), linksTo(b, free)))
	})
}

// bestConnected completes a set. It grows one from each free GPU in turn, which
// finds the best on real machines, where links form nested groups.
func bestConnected(chosen, free []*slot, missing int) []*slot {
	alike := func(s *slot) bool { return len(s.Links) == 0 && s.Model == free[0].Model }
	if !slices.ContainsFunc(free, func(s *slot) bool { return !alike(s) }) {
		return free[:missing]
	}
	type candidate struct {
		slot      *slot
		sameModel bool
		links     int64 // to the set so far
	}
	var best []*slot
	var bestQuality []int64
	for _, seed := range free {
		set := append(slices.Clone(chosen), seed)
		var rest []candidate
		for _, s := range free {
			if s != seed {
				rest = append(rest, candidate{s, s.Model == set[0].Model, linksTo(s, set)})
			}
		}
		for len(set) < len(chosen)+missing {
			next := 0
			for i, c := range rest {
				if cmp.Or(trueFirst(c.sameModel, rest[next].sameModel), cmp.Compare(rest[next].links, c.links)) < 0 {
					next = i
				}
			}
			set = append(set, rest[next].slot)
			rest = slices.Delete(rest, next, next+1)
			for i := range rest {
				rest[i].links += link(rest[i].slot, set[len(set)-1])
			}
		}
		if q := quality(set); best == nil || slices.Compare(q, bestQuality) > 0 {
			best, bestQuality = set, q
		}
	}
	added := best[len(chosen):]
	slices.SortFunc(added, func(a, b *slot) int { return a.Index - b.Index })
	return added
}

// quality ranks a set by being of one model, by its weakest link, and by all its links.
func quality(set []*slot) []int64 {
	oneModel, weakest, sum := int64(1), int64(math.MaxInt64), int64(0)
	for i, a := range set {
		if a.Model != set[0].Model {
			oneModel = 0
		}
		for _, b := range set[:i] {
			weakest = min(weakest, link(a, b))
			sum += link(a, b)
		}
	}
	return []int64{oneModel, weakest, sum}
}
