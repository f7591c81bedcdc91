package sched

import (
	"cmp"
	"fmt"
	"slices"

	"gpurun/internal/data/state"
	"gpurun/internal/text/display"
)

// A resource is something of the host's that a job can be promised.
type resource struct {
	flag   string
	asked  func(*state.Need) int64
	total  func(*state.State) int64 // 0 if not known
	words  func(int64) string
	pinned bool // a paused job keeps it
}

var resources = [...]resource{{
	flag:  "--cpus",
	asked: func(n *state.Need) int64 { return int64(n.CPUs) },
	total: func(s *state.State) int64 { return int64(s.CPUs) },
	words: func(n int64) string { return display.Count(int(n), "CPU") },
}, {
	flag:   "--ram",
	asked:  func(n *state.Need) int64 { return n.RAMMiB },
	total:  func(s *state.State) int64 { return s.RAMMiB },
	words:  func(mib int64) string { return display.MiB(mib) + " of RAM" },
	pinned: true,
}}

func asksOfHost(j *state.Job) bool { return j.CPUs > 0 || j.RAMMiB > 0 }

// source is the nearest enclosing job whose promise a need shares out, or nil
// for the machine, and how much that has.
func (r *resource) source(s *state.State, n *state.Need) (*state.Job, int64) {
	for _, key := range s.Ancestors(n.Parent) {
		if parent := s.Job(key); r.asked(&parent.Need) > 0 {
			return parent, r.asked(&parent.Need)
		}
	}
	return nil, r.total(s)
}

// free is how much there is for the job, if the jobs that gone picks had left.
func (p *planner) free(r *resource, j *state.Job, gone func(*state.Job) bool) int64 {
	source, free := r.source(p.state, &j.Need)
	for _, other := range p.tenants {
		asked := r.asked(&other.Need)
		from, _ := r.source(p.state, &other.Need)
		if asked <= 0 || from != source || slices.Contains(j.Over, other.Key) {
			continue
		}
		switch {
		case gone != nil && gone(other), other.Yielded && !r.pinned:
		case r.pinned && other.Usage != nil:
			free -= max(asked, other.Usage.RAMMiB)
		default:
			free -= asked
		}
	}
	return max(free, 0)
}

// lacks is the first resource of which the job cannot have what it asks, or nil.
func (p *planner) lacks(j *state.Job, gone func(*state.Job) bool) *resource {
	for i := range resources {
		r := &resources[i]
		if asked := r.asked(&j.Need); asked > 0 && r.total(p.state) > 0 && asked > p.free(r, j, gone) {
			return r
		}
	}
	return nil
}

// findHungry picks, of the jobs that cannot be the head for needing no GPU of the
// pool, the one that has longest been waiting for CPUs or memory.
func (p *planner) findHungry() {
	for _, j := range p.waiting {
		mayBeHungry := asksOfHost(j) && (j.Num == 0 || p.nested(j)) && !j.Preemptible
		if mayBeHungry && (p.hungry == nil || before(j, p.hungry)) && p.longWaitsOnlyForHost(j) {
			p.hungry = j
		}
	}
}

func (p *planner) longWaitsOnlyForHost(j *state.Job) bool {
	if !p.ready(j) || p.granted[j] > 0 || p.now.Sub(age(j)) < p.patience() || p.lacks(j, everyJob) != nil {
		return false
	}
	return j.Num == 0 || p.enough(j, func(s *slot) bool { return p.available(j, s, nil) })
}

func before(a, b *state.Job) bool {
	return cmp.Or(cmp.Compare(b.Priority, a.Priority), cmp.Compare(age(a), age(b)), a.Key.Compare(b.Key)) < 0
}

// hostKeptFor is the job for which the CPUs or memory that this one needs are kept, or nil.
func (p *planner) hostKeptFor(j *state.Job) *state.Job {
	if !asksOfHost(j) || p.inside(j) || slices.Contains(p.tenants, p.state.Job(j.From)) {
		return nil // whoever it is part of has to end first
	}
	crowds := func(first *state.Job, gone func(*state.Job) bool) bool {
		return first != j && p.granted[first] == 0 && slices.ContainsFunc(resources[:], func(r resource) bool {
			source, _ := r.source(p.state, &first.Need)
			own, theirs := r.asked(&j.Need), r.asked(&first.Need)
			return own > 0 && theirs > 0 && source == nil && own+theirs > p.free(&r, first, gone)
		})
	}
	if p.hungry != nil && (j.Preemptible || !before(j, p.hungry)) && crowds(p.hungry, nil) {
		return p.hungry
	}
	givingWay := func(other *state.Job) bool { return other.Preemptible && other.Holds() && p.leaving(other) }
	for _, first := range p.cleared {
		if crowds(first, givingWay) {
			return first
		}
	}
	behindHead := p.Keeping && (j.Preemptible || !p.mayPass(j)) && (j != p.hungry || !before(j, p.Head))
	if behindHead && crowds(p.Head, p.goneInTime) && !p.holdsUpHead(j) {
		return p.Head
	}
	return nil
}

// hostObstacle says what of the host's the job waits for, if anything.
func (p *planner) hostObstacle(j *state.Job) string {
	if r := p.lacks(j, nil); r != nil {
		words := fmt.Sprintf("it needs %s, with %s free", r.words(r.asked(&j.Need)), r.words(p.free(r, j, nil)))
		if source, _ := r.source(p.state, &j.Need); source != nil {
			words += " in job " + string(source.Key)
		}
		return words
	}
	if first := p.hostKeptFor(j); first != nil {
		return "behind job " + string(first.Key) + ", for which CPUs or RAM are kept"
	}
	return ""
}

// AdmitHost refuses a need for more CPUs or memory than there could ever be.
func (f *Fit) AdmitHost() error {
	for _, r := range resources {
		source, most := r.source(f.State, f.Need)
		owner, origin := "this machine has", f.State.Job(f.Need.From)
		switch {
		case most == 0:
			continue
		case source != nil:
			owner = "the enclosing job " + string(source.Key) + " has"
		case origin != nil && r.asked(&origin.Need) > 0:
			owner, most = "the enclosing job "+string(origin.Key)+" leaves", max(most-r.asked(&origin.Need), 0)
		}
		if asked := r.asked(f.Need); asked > most {
			return fmt.Errorf("asked for %s, but %s %s; lower %s", r.words(asked), owner, r.words(most), r.flag)
		}
	}
	return nil
}
