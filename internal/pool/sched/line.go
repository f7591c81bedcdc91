package sched

import (
	"cmp"
	"slices"

	"gpurun/internal/data/state"
)

// A line holds the waiting jobs, in a lane for each user.
type line struct{ lanes []*lane }

type lane struct {
	uid     int
	account *account
	jobs    []*state.Job // by seniority
	turns   []bid        // those whose turn is still to come, the cheapest first
}

type bid struct {
	job  *state.Job
	cost float64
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

func (l *line) sort(p *planner) {
	for _, lane := range l.lanes {
		slices.SortStableFunc(lane.jobs, bySeniority)
		lane.account, lane.turns = p.account(lane.uid), make([]bid, len(lane.jobs))
		for i, j := range lane.jobs {
			lane.turns[i].job = j
			if len(p.waiting) > 1 || p.order != nil { // a job that is alone needs no guess
				lane.turns[i].cost = p.cost(j)
			}
		}
		slices.SortStableFunc(lane.turns, func(a, b bid) int {
			return cmp.Or(byUrgency(a.job, b.job), cmp.Compare(a.cost, b.cost))
		})
	}
}

// first is the lane of the job whose turn it is.
func (l *line) first() (best *lane) {
	for _, lane := range l.lanes {
		if len(lane.turns) > 0 && (best == nil || lane.compare(best) < 0) {
			best = lane
		}
	}
	return best
}

func (l *lane) compare(other *lane) int {
	a, b := l.turns[0], other.turns[0]
	return cmp.Or(
		byUrgency(a.job, b.job),
		cmp.Compare(l.account.score(a.cost), other.account.score(b.cost)),
		cmp.Compare(age(a.job), age(b.job)),
	)
}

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
// running are marked AtFront. A job comes after its dependencies.
func Reorder(jobs []*state.Job) (ordered []*state.Job) {
	left := slices.SortedStableFunc(slices.Values(jobs), func(a, b *state.Job) int {
		return cmp.Or(trueFirst(!a.Preemptible, !b.Preemptible), trueFirst(a.AtFront, b.AtFront), byUrgency(a, b))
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
	return cmp.Or(cmp.Compare(b.Priority, a.Priority), trueFirst(a.AtFront, b.AtFront))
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
