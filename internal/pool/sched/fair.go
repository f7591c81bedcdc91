package sched

import (
	"cmp"
	"slices"
	"time"

	"gpurun/internal/data/state"
)

// An account is one user's standing as a plan goes along.
type account struct {
	recent  float64 // GPU-hours
	share   float64
	held    int        // GPUs, with those that they are on outside gpurun
	outside int        // those alone
	limit   int        // of held, or 0
	overdue *state.Job // their oldest job, once it has waited long: later ones leave it room under the limit
}

func (p *planner) account(uid int) *account {
	a := p.accounts[uid]
	if a == nil {
		user := p.state.User(uid)
		a = &account{recent: user.Recent(p.now), share: 1, limit: p.state.MaxGPUs(uid)}
		if user.Share > 0 {
			a.share = user.Share
		}
		p.accounts[uid] = a
	}
	return a
}

// countStrangers holds the GPUs that people use outside gpurun against them.
func (p *planner) countStrangers() {
	const believed = time.Minute
	for _, s := range p.slots {
		if s.Outside && p.now.Sub(s.Sampled) <= believed {
			s.strangers = p.state.Strangers(s.GPU)
		}
		for _, uid := range s.strangers {
			p.account(uid).held++
			p.account(uid).outside++
		}
	}
}

// cost is the GPU-hours that the job usually takes. It goes by whole GPUs and
// minutes, so that one user's shares and short jobs keep their order.
func (p *planner) cost(j *state.Job) float64 {
	return float64(j.Num) * p.left(j).Truncate(time.Minute).Hours()
}

// score orders the jobs of equal priority, the least first.
func (a *account) score(cost float64) float64 { return (a.recent + float64(a.held) + cost) / a.share }

// overLimit reports whether the job would take its user past the limit.
func (p *planner) overLimit(j *state.Job) bool {
	if !p.pastLimit(j, 0) {
		return false
	}
	// A card that the user is on already adds nothing.
	return !j.Shares() && !j.Reserve || !p.enough(j, func(s *slot) bool { return p.available(j, s, nil) })
}

// pastLimit reports whether the job and some more GPUs are too many for its user.
func (p *planner) pastLimit(j *state.Job, more int) bool {
	a := p.account(j.UID)
	return a.limit > 0 && j.Num > 0 && a.held+more+j.Num > a.limit && p.counts(j)
}

// findOverdue keeps a user's stream of jobs from holding them at their limit for
// ever, while an older one of theirs waits.
func (p *planner) findOverdue(l *line) {
	for _, lane := range l.lanes {
		a := p.account(lane.uid)
		if a.limit == 0 {
			continue
		}
		i := slices.IndexFunc(lane.jobs, func(j *state.Job) bool {
			return j.Num > 0 && a.outside+j.Num <= a.limit && p.fitsWithout(j, everyJob)
		})
		if i >= 0 && p.now.Sub(age(lane.jobs[i])) >= p.patience() {
			a.overdue = lane.jobs[i]
		}
	}
}

func (p *planner) behindOwn(j *state.Job) bool {
	first := p.account(j.UID).overdue
	return first != nil && first != j && p.granted[first] == 0 && p.pastLimit(j, first.Num) &&
		bySeniority(first, j) <= 0 && p.state.Job(j.From) == nil
}

// bySeniority is the order in which nobody starves.
func bySeniority(a, b *state.Job) int { return cmp.Or(byUrgency(a, b), cmp.Compare(a.At, b.At)) }
