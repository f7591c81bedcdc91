package sched

import (
	"slices"
	"time"

	"gpurun/internal/data/state"
)

// A slot is a GPU with the jobs that are on it, as a plan goes along.
type slot struct {
	*state.GPU
	key       string
	jobs      []*state.Job
	bookings  []*state.Appointment // that it is pencilled in for, the earliest first
	drains    []*state.Appointment // that are to come
	forced    bool                 // a waiting job asks for it by name; known only if there are bookings
	promised  *state.Job           // it is being cleared for this job, or given back to it
	spare     bool                 // the head is not likely to need it
	strangers []int                // uids that are on it outside gpurun
}

func newSlots(s *state.State) []*slot {
	slots := make([]*slot, len(s.GPUs))
	for i, g := range s.GPUs {
		slots[i] = &slot{GPU: g, key: g.Key()}
	}
	return slots
}

func (p *planner) slotsOf(keys []string) []*slot {
	var slots []*slot
	for _, key := range keys {
		if i := slices.IndexFunc(p.slots, func(s *slot) bool { return s.key == key }); i >= 0 {
			slots = append(slots, p.slots[i])
		}
	}
	return slots
}

func keysOf(slots []*slot) []string {
	keys := make([]string, len(slots))
	for i, s := range slots {
		keys[i] = s.key
	}
	return keys
}

func (p *planner) occupy(j *state.Job, slots []*slot) {
	if asksOfHost(j) {
		p.tenants = append(p.tenants, j)
	}
	for _, s := range slots {
		if p.counts(j) && !p.hasUser(s, j.UID) {
			p.account(j.UID).held++
		}
		s.jobs = append(s.jobs, j)
	}
}

func (p *planner) hasUser(s *slot, uid int) bool {
	return slices.Contains(s.strangers, uid) ||
		slices.ContainsFunc(s.jobs, func(j *state.Job) bool { return j.UID == uid && p.counts(j) })
}

// A barrier keeps a job off a GPU whatever the other jobs do.
type barrier int

const (
	open barrier = iota
	unwanted
	faulty
	drained
	legacy
	outside
	booked
)

func (p *planner) barrier(j *state.Job, s *slot) barrier {
	if slices.Contains(j.SetAside, s.key) && p.canDoWithout(j) {
		return unwanted
	}
	return p.barrierOfGPU(j, s)
}

// canDoWithout reports whether enough GPUs that the job has not set aside will come free by themselves.
func (p *planner) canDoWithout(j *state.Job) bool {
	others := 0
	for _, s := range p.slots {
		barrier := p.barrierOfGPU(j, s)
		if !slices.Contains(j.SetAside, s.key) && barrier != unwanted && barrier != faulty && barrier != drained {
			others++
		}
	}
	needed := len(j.Force) <= j.Num && slices.ContainsFunc(j.Force, func(key string) bool {
		return slices.Contains(j.SetAside, key)
	})
	return others >= j.Num && !needed
}

func (p *planner) barrierOfGPU(j *state.Job, s *slot) barrier {
	switch {
	case !j.Allows(s.GPU):
		return unwanted
	case p.nested(j):
		if parent := p.state.Job(j.Parent); !parent.Yielded && slices.Contains(parent.GPUs, s.key) {
			return open
		}
		return unwanted
	case len(j.Over) > 0:
		return open
	case s.Off || j.Shares() && promise(j, s) > capacity(s):
		return unwanted
	case s.Fault != "":
		return faulty
	case s.Drain != nil && (!j.Reserve || s.Drain.UID != j.UID):
		return drained
	case s.Legacy != nil:
		return legacy
	case p.outsidersBar(j, s):
		return outside
	case p.bookedAgainst(j, s) != nil:
		return booked
	}
	return open
}

func (p *planner) outsidersBar(j *state.Job, s *slot) bool {
	const forgotten = 10 * time.Second
	switch {
	case !s.Outside:
		return false
	case j.View != "" && s.Sampled < s.Freed:
		return false // that may have been the job that has just left; the next sample tells
	case j.View == "" && p.now.Sub(s.Sampled) > forgotten:
		return false // nobody who can ask the driver is here
	case j.Reserve:
		return !onlyOwnOutsiders(j, s)
	case j.Guessed && !onlyOwnOutsiders(j, s):
	case j.Shares() && shareable(s) && !s.Exclusive && s.TotalMiB > 0:
		return s.OutsideMiB+promise(j, s) > capacity(s)
	}
	return true
}

func onlyOwnOutsiders(j *state.Job, s *slot) bool {
	outsiders := s.Outsiders()
	return len(outsiders) > 0 && !slices.ContainsFunc(outsiders, func(o *state.Process) bool { return o.UID != j.UID })
}

// guessEndangers reports whether a wrong guess at one job's share could cost another user's job its memory.
func guessEndangers(a, b *state.Job) bool { return (a.Guessed || b.Guessed) && a.UID != b.UID }

func keptApart(j *state.Job, s *slot) bool {
	return slices.ContainsFunc(s.jobs, func(other *state.Job) bool { return other.Shares() && guessEndangers(j, other) })
}

// available reports whether the job may have the GPU now, if the jobs that gone
// picks had left.
func (p *planner) available(j *state.Job, s *slot, gone func(*state.Job) bool) bool {
	if !p.hasRoom(j, s, gone) || p.barrier(j, s) != open {
		return false
	}
	if p.inside(j) {
		return true
	}
	if p.pastLimit(j, 0) && !p.hasUser(s, j.UID) {
		return false
	}
	return (s.promised == nil || s.promised == j) && !p.keptFrom(j, s) && !p.onLoan(s)
}

// onLoan reports whether a borrower waits for the GPU, which its lender may
// have left altogether.
func (p *planner) onLoan(s *slot) bool {
	return slices.ContainsFunc(p.borrowers, func(b *state.Job) bool {
		return !b.Holds() && p.granted[b] == 0 && slices.Contains(b.Only, s.key)
	})
}

// hasRoom reports whether the job fits beside the GPU's other jobs.
func (p *planner) hasRoom(j *state.Job, s *slot, gone func(*state.Job) bool) bool {
	var taken int64
	alone := true
	parts := []*slot{s}
	if s.Memory != 0 { // MIG instances may share one memory, which can be promised only once
		parts = slices.DeleteFunc(slices.Clone(p.slots), func(t *slot) bool {
			return t.Index != s.Index || t.Memory != s.Memory
		})
	}
	for _, part := range parts {
		for _, other := range part.jobs {
			if gone != nil && gone(other) || !p.inTheWay(other, j) {
				continue
			}
			if j.Shares() != other.Shares() || guessEndangers(j, other) || part == s && !mayShare(j, other, s) {
				return false
			}
			alone = false
			taken += load(other, part)
		}
		if s.TotalMiB > 0 {
			taken += part.OutsideMiB
		}
		alone = alone && (part == s || part.OutsideMiB == 0)
	}
	return alone || !j.Shares() || taken+promise(j, s) <= capacity(s)
}

// mayShare reports whether the GPU can take the job beside the other, if there is memory for both.
func mayShare(j, other *state.Job, s *slot) bool {
	oneServer := j.MPS && other.MPS && j.UID == other.UID
	return j.Shares() && shareable(s) && (!s.Exclusive || oneServer)
}

// inTheWay reports whether another job's claim counts against this one.
func (p *planner) inTheWay(other, j *state.Job) bool {
	switch {
	case p.nested(j):
		return other.Parent == j.Parent
	case other.Booked != j.Booked && other.UID == j.UID:
		return false
	case p.nested(other) && p.covered(other):
		return false // its parent's claim stands for it
	case slices.Contains(j.Over, other.Key):
		return !other.Yielded
	case other.Yielded && other.Offloaded && other.Preemptible:
		return j.Preemptible
	}
	return true
}

// covered is false for a nested job that has outlived its parent's claim.
func (p *planner) covered(j *state.Job) bool {
	return p.state.Job(j.Parent).Covers(j)
}

func shareable(s *slot) bool { return !s.MIG() }

// Shares are counted in MiB, or in parts of a card whose memory is unknown.
func capacity(s *slot) int64 {
	if s.TotalMiB == 0 {
		return state.WholeCard
	}
	return s.UsableMiB
}

func promise(j *state.Job, s *slot) int64 {
	switch {
	case s.TotalMiB > 0:
		return j.PromisedMiB(s.GPU)
	case j.Fraction > 0:
		return j.Fraction
	}
	return state.WholeCard + 1 // a size cannot be told to fit
}

// load is the greater of what a share was promised and what it really uses, so
// that neither a slow nor a greedy job overfills the card.
func load(j *state.Job, s *slot) int64 {
	if s.TotalMiB == 0 {
		return promise(j, s)
	}
	return max(promise(j, s), s.UsedBy(j.Key))
}
