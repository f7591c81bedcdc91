// Package sched decides who gets which GPUs. It touches no file, clock or
// process: the state and the time arrive as values, and decisions go back.
//
// Jobs are served by priority, then by the fewest GPU-hours (fair.go), and
// whatever fits starts. That alone would starve wide and long jobs, so one job
// is the head. Others may pass it for a while; after that GPUs are kept for it.
// Pre-emptible jobs get what is left, and give it back.
package sched

import (
	"slices"
	"time"

	"gpurun/internal/data/state"
)

// AnswerTime is how long a waiter that others depend on has to answer, before it is passed over.
const AnswerTime = 3 * time.Second

// Decisions is what should happen now.
type Decisions struct {
	Withdrawn []*state.Job // their offers no longer hold
	Lapsed    []*state.Job // they did not answer in time
	Called    []*state.Job // they have offers to answer
	Offers    []Offer
	Claims    []Offer // more GPUs for bookings
	Evictions []Eviction
	Resumed   []*state.Job // they yielded, and may go on
	Unsampled []*state.Job // they could start, if the driver confirms it
	Next      []*state.Job // they have just become their user's next job
	Head      *state.Job
	Keeping   bool       // the head's GPUs are kept for it
	Wake      state.Time // when time alone may change the plan, or 0
}

// Offer grants GPUs to a job.
type Offer struct {
	Job  *state.Job
	GPUs []string
}

// Eviction asks a pre-emptible job to give way.
type Eviction struct{ Victim, For *state.Job }

// Plan decides, and changes nothing.
func Plan(s *state.State, now state.Time) Decisions {
	p := newPlanner(s, now)
	p.run()
	return p.Decisions
}

// Apply writes the decisions into the state that they were made for.
func (d Decisions) Apply(s *state.State, now state.Time) {
	for _, j := range d.Withdrawn {
		j.Retract()
	}
	for _, j := range d.Lapsed {
		j.PassOver()
	}
	for _, j := range d.Next {
		j.NextSince = now
	}
	for _, offer := range d.Offers {
		offer.Job.Offer(offer.GPUs, now)
	}
	for _, j := range d.Called {
		j.Call(now.Add(AnswerTime))
	}
	for _, claim := range d.Claims {
		claim.Job.Claim(claim.GPUs, now)
	}
	for _, eviction := range d.Evictions {
		eviction.Victim.EvictedFor = eviction.For.Key
	}
	for _, j := range d.Resumed {
		j.Yielded, j.EvictedFor, j.YieldsByPausing = false, "", true
	}
	if !d.Keeping {
		s.KeptSince = 0
	} else if !s.Keeping || s.KeptSince == 0 {
		s.KeptSince = now
	}
	s.Keeping = d.Keeping
	if d.Head == nil {
		s.Head, s.HeadSince = "", 0
	} else if d.Head.Key != s.Head {
		s.Head, s.HeadSince = d.Head.Key, now
	}
}

type planner struct {
	Decisions
	guesses // with the state and the time
	slots   []*slot

	waiting   []*state.Job // in the order of joining
	holders   []*state.Job
	yielded   []*state.Job
	borrowers []*state.Job
	tenants   []*state.Job       // they are promised CPUs or memory
	cleared   []*state.Job       // pre-emptible jobs are giving way to them
	hungry    *state.Job         // CPUs and memory are kept for it
	accounts  map[int]*account   // by uid
	runs      map[state.Key]int  // runs under way, by sweep
	origins   map[state.Key]bool // jobs that have queued one which still waits
	granted   map[*state.Job]int // in this plan; a sweep may be granted several times
	room      []*slot            // scratch for choose
	shadow    state.Time         // the earliest that the head could start, by time limits
	likely    state.Time         // the same, by how long jobs usually take
	order     func(turn)         // if set, told of each job as its turn comes
}

func newPlanner(s *state.State, now state.Time) *planner {
	p := &planner{
		guesses: guesses{state: s, now: now}, slots: newSlots(s),
		waiting:  make([]*state.Job, 0, len(s.Jobs)),
		accounts: map[int]*account{}, runs: map[state.Key]int{}, granted: map[*state.Job]int{},
		origins: map[state.Key]bool{},
	}
	p.countStrangers()
	var offered []*state.Job
	for _, j := range s.Jobs {
		if sweep := j.Key.Sweep(); sweep != "" {
			p.runs[sweep]++
		}
		if j.From != "" && !j.Holds() {
			p.origins[j.From] = true
		}
		if len(j.Over) > 0 {
			p.borrowers = append(p.borrowers, j)
		}
		p.wakeAt(j.AnswerBy)
		p.wakeAt(j.NotBefore)
		switch {
		case !j.Holds() && j.AnswerBy != 0 && j.AnswerBy <= now:
			p.Lapsed = append(p.Lapsed, j)
		case j.Phase == state.Waiting:
			p.waiting = append(p.waiting, j)
		case j.Phase == state.Offered:
			offered = append(offered, j)
		default:
			p.seat(j)
		}
	}
	for _, j := range offered {
		if p.offerHolds(j) {
			p.seat(j)
		} else {
			p.Withdrawn = append(p.Withdrawn, j)
			p.waiting = append(p.waiting, j)
		}
	}
	return p
}

// seat puts a job that has GPUs on the board.
func (p *planner) seat(j *state.Job) {
	p.holders = append(p.holders, j)
	p.occupy(j, p.slotsOf(j.GPUs))
	p.account(j.UID).recent += p.state.Spent(j, p.now)
	switch {
	case j.Phase == state.Offered:
		p.call(j)
		if j.Sweep != nil {
			p.granted[j]++
			p.waiting = append(p.waiting, j)
		}
	case j.Phase == state.Reserved:
		p.wakeAt(p.endOf(j))
	case j.Yielded:
		p.yielded = append(p.yielded, j)
	}
}

func (p *planner) offerHolds(j *state.Job) bool {
	slots := p.slotsOf(j.GPUs)
	barred := slices.ContainsFunc(slots, func(s *slot) bool { return p.barrier(j, s) != open })
	return len(slots) == j.Num && p.sampled(j, slots) && !barred
}

func (p *planner) call(j *state.Job) {
	p.Called = append(p.Called, j)
	p.wakeAt(p.now.Add(AnswerTime))
}

func (p *planner) wakeAt(t state.Time) {
	if t > p.now && (p.Wake == 0 || t < p.Wake) {
		p.Wake = t
	}
}

// blind reports whether there may be claims that the state does not show.
func (p *planner) blind() bool {
	return len(p.state.Missing) > 0 || p.now < p.state.Quiet || p.state.LegacyBusy != 0
}

func (p *planner) run() {
	p.wakeAt(p.state.Quiet)
	p.pencilIn()
	p.honourBookings()
	var ordinary, preemptible line
	for _, j := range p.waiting {
		switch {
		case !p.ready(j):
		case j.Num == 0 && j.Sweep == nil && !asksOfHost(j) || p.inside(j):
			// It competes with nobody in line.
			for more := true; more; {
				granted := p.try(j)
				more = granted && p.ready(j)
			}
		case j.Preemptible:
			preemptible.add(j)
		default:
			ordinary.add(j)
		}
	}
	p.findHungry()
	p.serveOrdinary(&ordinary)
	for _, j := range p.yielded {
		if p.mayResume(j) {
			p.Resumed = append(p.Resumed, j)
			for _, s := range p.slotsOf(j.GPUs) {
				s.promised = j
			}
		}
	}
	preemptible.sort(p)
	p.serve(&preemptible)
}

func (p *planner) serveOrdinary(l *line) {
	l.sort(p)
	p.findOverdue(l)
	p.chooseHead(l)
	kept := p.Keeping
	if kept && p.order != nil {
		p.order(turn{job: p.Head, kept: true})
	}
	if kept {
		granted := p.try(p.Head)
		p.Keeping = !granted
	}
	p.serve(l)
	switch {
	case p.Head == nil || p.granted[p.Head] == 0:
	case slices.Contains(p.Unsampled, p.Head):
		p.Keeping = kept // it has not started, and must not begin its wait again
	default:
		p.chooseHead(l)
	}
}

func (p *planner) serve(l *line) {
	for lane := l.first(); lane != nil; lane = l.first() {
		next := lane.turns[0]
		if p.order != nil {
			p.order(turn{job: next.job, cost: next.cost, account: *lane.account})
		}
		granted := false
		if p.ready(next.job) {
			granted = p.try(next.job)
		}
		if !granted {
			lane.turns = lane.turns[1:]
		}
	}
}

// ready reports whether the job would take GPUs if it were given them.
func (p *planner) ready(j *state.Job) bool {
	dependent := len(j.After)+len(j.AfterAny) > 0 || j.DependencyFailed != ""
	if j.Away || j.PausedByUser || dependent || j.NotBefore > p.now || p.lending(j) {
		return false
	}
	if j.Sweep == nil {
		return len(p.granted) == 0 || p.granted[j] == 0
	}
	granted := p.granted[j]
	return int64(granted) < j.Sweep.Left && p.runs[j.Key]+granted < parallelLimit(j)
}

// lending reports whether a borrower has the job's GPUs, or is about to.
func (p *planner) lending(j *state.Job) bool {
	return slices.ContainsFunc(p.borrowers, func(b *state.Job) bool { return slices.Contains(b.Over, j.Key) })
}

// parallelLimit keeps a sweep of tiny shares, or of no GPU, from starting all at once.
func parallelLimit(sweep *state.Job) int {
	const most = 256
	if limit := sweep.Sweep.MaxParallel; limit > 0 {
		return min(limit, most)
	}
	return most
}

// try grants the job GPUs if it can have them, and otherwise makes room if it may.
func (p *planner) try(j *state.Job) bool {
	if slots, fits := p.onOwnBooking(j); fits && !p.blind() && p.lacks(j, nil) == nil {
		return p.grant(j, slots)
	}
	if j.Num > 0 && p.blind() || p.behindOwn(j) || p.overLimit(j) || p.hostKeptFor(j) != nil {
		return false
	}
	slots, fits := p.choose(j, func(s *slot) bool { return p.available(j, s, nil) })
	if !fits || p.lacks(j, nil) != nil {
		p.makeRoom(j)
		return false
	}
	return p.grant(j, slots)
}

func (p *planner) grant(j *state.Job, slots []*slot) bool {
	// A sweep takes one offer at a time. What it will take next is only withheld
	// from those behind it.
	switch {
	case p.granted[j] > 0:
	case p.sampled(j, slots):
		p.Offers = append(p.Offers, Offer{j, keysOf(slots)})
		p.call(j)
	default:
		p.Unsampled = append(p.Unsampled, j)
	}
	p.granted[j]++
	p.occupy(j, slots)
	return true
}

func (p *planner) sampled(j *state.Job, slots []*slot) bool {
	return j.View == "" || p.inside(j) || !slices.ContainsFunc(slots, func(s *slot) bool { return !s.Fresh(p.now) })
}

// inside reports whether the job runs within another's claim.
func (p *planner) inside(j *state.Job) bool { return p.nested(j) || len(j.Over) > 0 }

func (p *planner) nested(j *state.Job) bool { return j.Parent != "" && p.state.Job(j.Parent) != nil }

func (p *planner) counts(j *state.Job) bool { return !j.Preemptible && !p.inside(j) }
