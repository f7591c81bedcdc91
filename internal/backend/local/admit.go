package local

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"gpurun/internal/pool/queue"
	"gpurun/internal/pool/state"
	"gpurun/internal/user/config"
	"gpurun/internal/view/display"
)

// ErrNoPool is the answer to a request for GPUs on a machine that shows none.
var ErrNoPool = errors.New("found no NVIDIA driver and no declared pool; say how many GPUs there are with gpurun --init N, or run without one with -n 0")

// CheckPriority refuses a priority that the machine policy does not allow.
func CheckPriority(policy config.Policy, priority int) error {
	if most := policy.MaxPriority; most != nil && priority > *most {
		return fmt.Errorf("priority %d is above the max_priority of %s; use -P %d or less", priority, policy.Path, *most)
	}
	return nil
}

// obey applies the machine policy to the spec, and returns what the user should know.
func (s *Spec) obey(policy config.Policy) (notices []string, err error) {
	if err := CheckPriority(policy, s.Priority); err != nil {
		return nil, err
	}
	if policy.DefaultTime == 0 && policy.MaxTime == 0 && policy.IdleReclaim == 0 {
		return nil, nil
	}
	if !policy.Trusted {
		return []string{"default_time, max_time and idle_reclaim in " + policy.Path + " are ignored, because a user other than root or you can change that file"}, nil
	}
	s.MaxLimit, s.IdleReclaim = policy.MaxTime, policy.IdleReclaim
	if err := s.checkLimit(s.Limit); err != nil {
		return nil, err
	}
	if s.Limit == 0 && policy.DefaultTime+policy.MaxTime > 0 {
		if s.Limit = policy.DefaultTime; s.Limit == 0 || s.MaxLimit > 0 && s.Limit > s.MaxLimit {
			s.Limit = s.MaxLimit
		}
		notices = append(notices, fmt.Sprintf("the machine policy (%s) gives this job a time limit of %s", policy.Path, display.Duration(s.Limit)))
	}
	if s.IdleReclaim > 0 && !s.Reserve && s.Num != 0 {
		notices = append(notices, fmt.Sprintf("the machine policy (%s) stops this job if its GPUs are idle for %s while another waits", policy.Path, display.Duration(s.IdleReclaim)))
	}
	return notices, nil
}

// An admission turns a spec into what it needs of a pool, or refuses it.
type admission struct {
	spec    *Spec
	state   *state.State
	known   []*state.GPU // under this process's numbers
	need    state.Need
	limiter string // what narrows the pool for this job, if anything
}

// Check says why the pool could never run the spec, if so.
func Check(q *queue.Queue, s *state.State, spec *Spec) error {
	_, err := admit(q, s, spec)
	return err
}

func admit(q *queue.Queue, s *state.State, spec *Spec) (*admission, error) {
	a := &admission{spec: spec, state: s, known: q.Local(s), need: state.Need{
		Num: spec.Num, Priority: spec.Priority, Limit: spec.Limit, Model: spec.Model, View: q.View(),
		MemoryMiB: spec.MemoryMiB, Fraction: spec.Fraction, MPS: spec.MPS, Preemptible: spec.Preemptible, Reserve: spec.Reserve,
	}}
	tag, _ := spec.Getenv(queue.TagVariable)
	enclosing := q.Enclosing(s, tag)
	parent := enclosing
	if spec.Detached || spec.Borrow != "" {
		parent = nil
	}
	if parent != nil {
		a.need.Parent = parent.Key
	}
	if spec.Num == 0 {
		return a, nil
	}
	if q.View() == "" && s.Declared == 0 && (s.LegacySize == 0 || len(s.Pool()) == 0) {
		return nil, ErrNoPool
	}
	if len(a.known) != len(s.GPUs) {
		a.narrow(a.known, "this container or allocation")
	}
	err := a.narrowByEnvironment(parent)
	if err == nil {
		err = a.borrow(enclosing)
	}
	if err == nil {
		err = a.resolveLists()
	}
	if err == nil {
		err = a.count()
	}
	return a, err
}

func keys(gpus []*state.GPU) []string {
	keys := make([]string, len(gpus))
	for i, g := range gpus {
		keys[i] = g.Key()
	}
	return keys
}

func (a *admission) narrow(gpus []*state.GPU, limiter string) {
	a.need.Only, a.limiter = keys(gpus), limiter
}

func (a *admission) named(name string) []*state.GPU {
	return slices.DeleteFunc(slices.Clone(a.known), func(g *state.GPU) bool { return !g.Is(name) })
}

func (a *admission) narrowByEnvironment(parent *state.Job) error {
	list, set := a.spec.Getenv("CUDA_VISIBLE_DEVICES")
	var visible []*state.GPU
	for name := range strings.SplitSeq(list, ",") {
		gpus := a.named(strings.TrimSpace(name))
		if len(gpus) == 0 {
			break // as CUDA does
		}
		visible = append(visible, gpus...)
	}
	switch {
	case parent != nil:
		visible = slices.DeleteFunc(visible, func(g *state.GPU) bool { return !slices.Contains(parent.GPUs, g.Key()) })
		if len(visible) == 0 {
			visible = a.state.Claimed(parent)
		}
		if a.narrow(visible, "the enclosing job "+string(parent.Key)); len(visible) == 0 {
			return fmt.Errorf("the enclosing job %s has no GPUs to share out; queue an independent job with -d", parent.Key)
		}
	case set && a.spec.Borrow == "":
		if a.narrow(visible, "CUDA_VISIBLE_DEVICES="+display.Text(list)); len(visible) == 0 {
			return fmt.Errorf("%s hides every GPU of the pool; unset it", a.limiter)
		}
	}
	return nil
}

func (a *admission) borrow(enclosing *state.Job) error {
	key := a.spec.Borrow
	if key == "" {
		return nil
	}
	lender := a.state.Job(key)
	switch {
	case lender == nil || !lender.Holds() || lender.Reserve || len(lender.GPUs) == 0:
		return fmt.Errorf("job %s is not running on a GPU, so there is nothing to borrow; see gpurun --status", key)
	case lender.UID != os.Geteuid() && os.Geteuid() != 0:
		return NotYours(lender)
	case lender.Parent != "":
		return fmt.Errorf("job %s runs inside job %s; borrow that one", key, lender.Parent)
	case enclosing != nil && !a.spec.Detached && slices.Contains(a.state.Ancestors(enclosing.Key), key):
		return fmt.Errorf("this command is part of job %s, and would pause itself; leave out --borrow to share that job's GPUs", key)
	}
	a.narrow(a.state.Claimed(lender), "job "+string(key))
	a.need.Over, a.need.Prefer = append(slices.Clone(lender.Over), key), a.need.Only
	if !a.need.Shares() {
		a.need.MemoryMiB, a.need.Fraction = lender.MemoryMiB, lender.Fraction
	}
	if a.need.Num == NumUnsaid && len(a.spec.Force) == 0 {
		a.need.Num = len(lender.GPUs)
	}
	return nil
}

// NotYours refuses to touch another user's job.
func NotYours(j *state.Job) error {
	return fmt.Errorf("job %s belongs to %s; only they or root can do that", j.Key, display.User(j.UID))
}

// Resolve finds the GPUs that a list names.
func Resolve(known []*state.GPU, names []string) ([]*state.GPU, error) {
	var all []*state.GPU
	for _, name := range names {
		gpus := slices.DeleteFunc(slices.Clone(known), func(g *state.GPU) bool { return !g.Is(name) })
		if len(gpus) == 0 {
			pool := slices.DeleteFunc(slices.Clone(known), func(g *state.GPU) bool { return g.Off })
			return nil, fmt.Errorf("there is no GPU %s; choose from %s", name, display.List(state.Names(pool)))
		}
		if len(gpus) > 1 && strings.Contains(name, "-") {
			return nil, fmt.Errorf("%d UUIDs begin with %s; give more of it", len(gpus), name)
		}
		for _, g := range gpus {
			if !slices.Contains(all, g) {
				all = append(all, g)
			}
		}
	}
	return all, nil
}

func (a *admission) resolveLists() error {
	forced, err := Resolve(a.known, a.spec.Force)
	if err != nil {
		return fmt.Errorf("--force: %w", err)
	}
	preferred, err := Resolve(a.known, a.spec.Prefer)
	if err != nil {
		return fmt.Errorf("--prefer: %w", err)
	}
	excluded, err := Resolve(a.known, a.spec.Exclude)
	if err != nil {
		return fmt.Errorf("--exclude: %w", err)
	}
	a.need.Force, a.need.Prefer, a.need.Exclude = keys(forced), append(keys(preferred), a.need.Prefer...), keys(excluded)
	if a.need.Num == NumUnsaid {
		a.need.Num = max(len(a.spec.Force), 1)
	}
	for _, g := range forced {
		if slices.Contains(excluded, g) {
			return fmt.Errorf("GPU %s is both forced and excluded; take it out of --force or --exclude", g.Name())
		}
		// With a choice among the forced, it is enough that some will do.
		if cause := a.unfit(g); cause != "" && (len(forced) <= a.need.Num || g.Fault == "" && !g.MIG()) {
			return fmt.Errorf("--force: GPU %s %s; choose another", g.Name(), cause)
		}
	}
	return nil
}
