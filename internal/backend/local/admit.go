package local

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"gpurun/internal/data/state"
	"gpurun/internal/job"
	"gpurun/internal/pool/queue"
	"gpurun/internal/pool/sched"
	"gpurun/internal/sys/sandbox"
	"gpurun/internal/text/display"
	"gpurun/internal/user/config"
)

// ErrNoPool is the answer to a request for GPUs on a machine that shows none.
var ErrNoPool = errors.New("found no NVIDIA driver and no declared pool; say how many GPUs there are with gpurun " +
	"--init N, or run without one with -n 0")

// CheckPriority refuses a priority that the machine policy does not allow.
func CheckPriority(policy config.Policy, priority int) error {
	if most := policy.For(os.Geteuid(), time.Now()).MaxPriority; most != nil && priority > *most && os.Geteuid() != 0 {
		return fmt.Errorf("priority %d is above the max_priority of %s; use -P %d or less", priority, policy.Path, *most)
	}
	return nil
}

// obey applies the machine policy to the spec, and returns what the user should
// know. Root gets the defaults like anybody, and whatever it asks for.
func obey(s *job.Spec, policy config.Policy) (notices []string, err error) {
	if err := CheckPriority(policy, s.Priority); err != nil || !policy.StopsJobs() {
		return nil, err
	}
	if !policy.Trusted {
		return []string{"default_time, max_time, max_grace and idle_reclaim in " + policy.Path +
			" are ignored, because a user other than root or you can change that file"}, nil
	}
	policy = policy.For(os.Geteuid(), time.Now())
	tell := func(format string, length time.Duration) {
		notices = append(notices, "the machine policy ("+policy.Path+") "+fmt.Sprintf(format, display.Duration(length)))
	}
	s.IdleReclaim = policy.IdleReclaim
	if os.Geteuid() != 0 {
		s.MaxLimit, s.MaxGrace = policy.MaxTime, policy.MaxGrace
	}
	// A limit would mean nothing if the grace period after it had none.
	if s.MaxGrace == 0 && s.MaxLimit+s.IdleReclaim > 0 && os.Geteuid() != 0 {
		s.MaxGrace = max(min(cmp.Or(s.MaxLimit, time.Hour), 10*time.Minute), 30*time.Second)
	}
	if err := s.CheckLimit(s.Limit); err != nil {
		return nil, err
	}
	if limit := cmp.Or(policy.DefaultTime, policy.MaxTime); s.Limit == 0 && limit > 0 {
		s.Limit, s.Limited = min(limit, cmp.Or(policy.MaxTime, limit)), true
		tell("gives this job a time limit of %s", s.Limit)
	}
	if s.MaxGrace > 0 && s.Grace > s.MaxGrace {
		tell("cuts its grace period to %s", s.MaxGrace)
	}
	if s.IdleReclaim > 0 && !s.Reserve && s.Num != 0 {
		tell("stops this job if its GPUs are idle for %s while another waits", s.IdleReclaim)
	}
	return notices, nil
}

// An admission turns a spec into what it needs of a pool, or refuses it.
type admission struct {
	sched.Fit
	spec *job.Spec
}

// Check says why the pool could never run the spec, if so.
func Check(q *queue.Queue, s *state.State, spec *job.Spec) error {
	_, err := admit(q, s, spec, nil)
	return err
}

// admit lets in a job that can wait out driverErr, if it can be judged without the driver.
func admit(q *queue.Queue, s *state.State, spec *job.Spec, driverErr error) (*admission, error) {
	need := spec.Need
	need.View, need.After, need.AfterAny, need.Force, need.Prefer, need.Exclude = q.View(), nil, nil, nil, nil, nil
	need.Guessed = spec.AutoMemory
	a := &admission{
		sched.Fit{
			State: s, Known: q.Local(s), Need: &need, UID: os.Geteuid(), Remedy: "use fewer GPUs", Patient: driverErr != nil,
		}, spec,
	}
	if len(a.Known) != len(s.GPUs) {
		a.narrow(a.Known, "this container or allocation")
	}
	tag, _ := spec.Env.Lookup(state.TagVariable)
	enclosing := q.Enclosing(s, tag)
	err := a.nest(enclosing)
	_, narrowed := spec.Env.Lookup("CUDA_VISIBLE_DEVICES")
	switch hostErr := a.AdmitHost(); {
	case hostErr != nil:
		return nil, hostErr
	case spec.Num == 0:
		return a, nil
	case q.View() == "" && s.Declared == 0 && (s.LegacySize == 0 || len(s.Pool()) == 0):
		return nil, sandbox.Blame(ErrNoPool)
	case a.Patient && len(a.Known) == 0 &&
		(narrowed || spec.Num == job.AllGPUs || len(spec.Force)+len(spec.Prefer)+len(spec.Exclude) > 0):
		return nil, driverErr
	}
	if err == nil {
		err = a.borrow(enclosing)
	}
	if err == nil {
		err = a.resolveLists()
	}
	if err == nil && (!a.Patient || len(a.Known) > 0) {
		err = a.Admit(need.Num == job.AllGPUs)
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
	a.Need.Only, a.Limiter = keys(gpus), limiter
}

func (a *admission) named(name string) []*state.GPU {
	return slices.DeleteFunc(slices.Clone(a.Known), func(g *state.GPU) bool { return !g.Is(name) })
}

// visible is the GPUs that the job's CUDA_VISIBLE_DEVICES names.
func (a *admission) visible() (visible []*state.GPU, list string, set bool) {
	list, set = a.spec.Env.Lookup("CUDA_VISIBLE_DEVICES")
	for name := range strings.SplitSeq(list, ",") {
		gpus := a.named(strings.TrimSpace(name))
		if len(gpus) == 0 {
			break // as CUDA does
		}
		visible = append(visible, gpus...)
	}
	return visible, list, set
}

// nest narrows the job to the GPUs of the one that it is in, or to those that its
// environment shows. A job with no GPU is a controller, and passes on what it could have had.
func (a *admission) nest(parent *state.Job) error {
	visible, list, set := a.visible()
	if a.spec.Detached || a.spec.Borrow != "" {
		parent = nil
	}
	if parent != nil && parent.Num == 0 && a.spec.Num != 0 {
		set = list != ""
		if parent.Only != nil {
			a.narrow(a.State.Claimed(&state.Job{Progress: state.Progress{GPUs: parent.Only}}),
				"the enclosing job "+string(parent.Key))
		}
		chain := a.State.Ancestors(parent.Key)
		a.Need.From, parent = parent.Key, nil
		if i := slices.IndexFunc(chain, func(key state.Key) bool { return a.State.Job(key).Num > 0 }); i >= 0 {
			parent = a.State.Job(chain[i])
		}
	}
	switch {
	case parent != nil:
		a.Need.Parent, a.Remedy = parent.Key, "use fewer, or queue an independent job with -d"
		visible = slices.DeleteFunc(visible, func(g *state.GPU) bool { return !slices.Contains(parent.GPUs, g.Key()) })
		if len(visible) == 0 {
			visible = a.State.Claimed(parent)
		}
		a.narrow(visible, "the enclosing job "+string(parent.Key))
		if len(visible) == 0 {
			return fmt.Errorf("the enclosing job %s has no GPUs to share out; queue an independent job with -d", parent.Key)
		}
	case set && a.spec.Borrow == "":
		a.Remedy = "use fewer, or unset it"
		a.narrow(visible, "CUDA_VISIBLE_DEVICES="+display.Text(list))
		if len(visible) == 0 {
			return fmt.Errorf("%s hides every GPU of the pool; unset it", a.Limiter)
		}
	}
	return nil
}

func (a *admission) borrow(enclosing *state.Job) error {
	key := a.spec.Borrow
	if key == "" {
		return nil
	}
	lender := a.State.Job(key)
	switch {
	case lender == nil || !lender.Holds() || lender.Reserve || len(lender.GPUs) == 0:
		return fmt.Errorf("job %s is not running on a GPU, so there is nothing to borrow; see gpurun --status", key)
	case lender.UID != os.Geteuid() && os.Geteuid() != 0:
		return NotYours(lender)
	case lender.Parent != "":
		return fmt.Errorf("job %s runs inside job %s; borrow that one", key, lender.Parent)
	case enclosing != nil && !a.spec.Detached && slices.Contains(a.State.Ancestors(enclosing.Key), key):
		return fmt.Errorf("this command is part of job %s, and would pause itself; leave out --borrow to share "+
			"that job's GPUs", key)
	}
	a.narrow(a.State.Claimed(lender), "job "+string(key))
	a.Need.Over, a.Need.Prefer = append(slices.Clone(lender.Over), key), a.Need.Only
	if !a.Need.Shares() {
		a.Need.MemoryMiB, a.Need.Fraction = lender.MemoryMiB, lender.Fraction
	}
	if a.Need.Num == job.NumUnsaid && len(a.spec.Force) == 0 {
		a.Need.Num = len(lender.GPUs)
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
	forced, err := Resolve(a.Known, a.spec.Force)
	if err != nil {
		return fmt.Errorf("--force: %w", err)
	}
	preferred, err := Resolve(a.Known, a.spec.Prefer)
	if err != nil {
		return fmt.Errorf("--prefer: %w", err)
	}
	excluded, err := Resolve(a.Known, a.spec.Exclude)
	if err != nil {
		return fmt.Errorf("--exclude: %w", err)
	}
	a.Need.Force, a.Need.Prefer, a.Need.Exclude = keys(forced), append(keys(preferred), a.Need.Prefer...), keys(excluded)
	if a.Need.Num == job.NumUnsaid {
		a.Need.Num = max(len(a.spec.Force), 1)
	}
	return nil
}
