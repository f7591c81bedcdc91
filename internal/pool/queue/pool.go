package queue

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/data/state"
	"gpurun/internal/user/config"
)

// ReadPolicy reads the machine policy. The next update puts it in the state.
func (q *Queue) ReadPolicy() (config.Policy, error) {
	policy, err := config.LoadPolicy(q.Paths.Policy...)
	if err == nil {
		q.policy, q.terms = &policy, q.termsUnder(policy)
	}
	return policy, err
}

// termsUnder is the policy for ourselves and for each user in the queue. Finding
// their groups is too slow for the lock.
func (q *Queue) termsUnder(policy config.Policy) map[int]config.Policy {
	if len(policy.Exceptions) == 0 {
		return nil
	}
	now := time.Now()
	terms := map[int]config.Policy{os.Geteuid(): policy.For(os.Geteuid(), now)}
	if s, err := q.Peek(); err == nil {
		for _, j := range s.Jobs {
			if _, known := terms[j.UID]; !known {
				terms[j.UID] = policy.For(j.UID, now)
			}
		}
	}
	return terms
}

func (q *Queue) absorbTerms(s *state.State) {
	if q.terms == nil {
		for _, u := range s.Users {
			u.MaxGPUs, u.Share = 0, 0
		}
	}
	for uid, terms := range q.terms {
		u := s.Enrol(uid, Now())
		u.MaxGPUs, u.Share = terms.MaxGPUsPerUser, terms.Share
		if u.MaxGPUs == s.MaxPerUser {
			u.MaxGPUs = 0
		}
	}
}

// measureHost goes by the first process's CPUs, since our own may have been
// narrowed, and never lowers a figure, since a container may see less.
func measureHost(s *state.State) {
	pid := 1
	if Allocation() != "" {
		pid = 0
	}
	var cpus unix.CPUSet
	var info unix.Sysinfo_t
	_, _ = unix.SchedGetaffinity(pid, &cpus), unix.Sysinfo(&info) // what is not known holds nobody back
	s.CPUs, s.RAMMiB = max(s.CPUs, cpus.Count()), max(s.RAMMiB, int64(info.Totalram)*int64(info.Unit)>>20)
}

// absorb puts what has been read outside the lock into the state.
func (q *Queue) absorb(s *state.State) {
	if q.policy != nil {
		s.MaxPerUser, s.PolicyGPUs = q.policy.MaxGPUsPerUser, nil
		for _, g := range q.policy.GPUs {
			s.PolicyGPUs = append(s.PolicyGPUs, g.String())
		}
		q.absorbTerms(s)
	}
	if q.policy != nil || s.CPUs == 0 {
		measureHost(s)
	}
	if q.sample != nil {
		q.sample.mergeInto(s)
	}
	repool(s)
}

// Declare makes the pool GPUs 0 to count-1, or with 0 whatever the driver finds.
func (tx *Tx) Declare(count int) error {
	tx.Declared = count
	repool(tx.State)
	dir, err := tx.q.Lasting()
	if err == nil && count != tx.q.declared() {
		if count == 0 {
			err = dir.Remove(declaredName)
		} else {
			err = dir.Replace(declaredName, fmt.Appendln(nil, count))
		}
	}
	return err
}

// Pretend shows the state as Declare would leave it, and stores nothing.
func Pretend(s *state.State, count int) {
	s.Declared = count
	repool(s)
}

// repool decides which GPUs are in the pool. One that drops out keeps its row,
// and so its jobs.
func repool(s *state.State) {
	size := s.Declared
	if size == 0 && !slices.ContainsFunc(s.GPUs, func(g *state.GPU) bool { return g.Sampled != 0 }) {
		size = s.LegacySize
	}
	listed := make([]bool, size)
	for _, g := range s.GPUs {
		if g.Index >= 0 && g.Index < size {
			listed[g.Index] = true
		}
	}
	for index, isListed := range listed {
		if !isListed {
			s.GPUs = append(s.GPUs, &state.GPU{Index: index})
		}
	}
	slices.SortStableFunc(s.GPUs, func(a, b *state.GPU) int { return cmp.Or(a.Index-b.Index, a.Instance-b.Instance) })
	for _, g := range s.GPUs {
		undeclared := g.Index >= size && (size > 0 || g.Sampled == 0)
		offByPolicy := len(s.PolicyGPUs) > 0 && !slices.ContainsFunc(s.PolicyGPUs, g.Is)
		g.Off = undeclared || offByPolicy
	}
}
