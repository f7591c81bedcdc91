package sched

import (
	"cmp"
	"slices"

	"gpurun/internal/pool/state"
)

// A line holds the waiting jobs, in a lane for each user.
type line struct{ lanes []*lane }

type lane struct {
	uid  int
	jobs []*state.Job
	at   int // jobs before this one have had their turn
}

func (l *line) lane(uid int) *lane {
	for _, lane := range l.lanes {
		if lane.uid == uid {
			return lane
		}
	}
	l.lanes = append(l.lanes, &lane{uid: uid})
	return l.lanes[len(l.lanes)-1]
}

func (l *line) add(j *state.Job) {
	lane := l.lane(j.UID)
	lane.jobs = append(lane.jobs, j)
}

func (l *line) sort() {
	for _, lane := range l.lanes {
		slices.SortStableFunc(lane.jobs, func(a, b *state.Job) int { return cmp.Or(byUrgency(a, b), cmp.Compare(a.At, b.At)) })
	}
}

// first is the job whose turn it is, given the GPUs that each user holds.
func (l *line) first(held map[int]int) *state.Job {
	var best *state.Job
	for _, lane := range l.lanes {
		if lane.at == len(lane.jobs) {
			continue
		}
		j := lane.jobs[lane.at]
		if best == nil || cmp.Or(byUrgency(j, best), held[j.UID]-held[best.UID], cmp.Compare(age(j), age(best))) < 0 {
			best = j
		}
	}
	return best
}

// pass ends the job's turn.
func (l *line) pass(j *state.Job) { l.lane(j.UID).at++ }

// age is when the job joined. A sweep joins anew with each run, or its
// thousandth run would be older than everybody else's first.
func age(j *state.Job) state.Time {
	if j.Sweep != nil {
		return max(j.At, j.Since)
	}
	return j.At
}

// Reorder sorts jobs that are put back after a crash as the queue would have
// served them, since the first to come takes the idle GPUs. Those that were
// running are marked Front. A job comes after its dependencies.
func Reorder(jobs []*state.Job) (ordered []*state.Job) {
	left := slices.SortedStableFunc(slices.Values(jobs), func(a, b *state.Job) int {
		return cmp.Or(trueFirst(!a.Preemptible, !b.Preemptible), trueFirst(a.Front, b.Front), byUrgency(a, b))
	})
	free := func(j *state.Job) bool {
		return !slices.ContainsFunc(slices.Concat(j.After, j.AfterAny), func(key state.Key) bool {
			return slices.ContainsFunc(left, func(other *state.Job) bool { return other.Key == cmp.Or(key.Sweep(), key) })
		})
	}
	for len(left) > 0 {
		i := max(slices.IndexFunc(left, free), 0)
		ordered = append(ordered, left[i])
		left = slices.Delete(left, i, i+1)
	}
	return ordered
}

func byUrgency(a, b *state.Job) int {
	return cmp.Or(cmp.Compare(b.Priority, a.Priority), trueFirst(a.Front, b.Front))
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}
