package queue

import (
	"cmp"
	"fmt"
	"slices"

	"gpurun/internal/pool/state"
	"gpurun/internal/user/config"
)

// ReadPolicy reads the machine policy. The next update puts it in the state.
func (q *Queue) ReadPolicy() (config.Policy, error) {
	policy, err := config.LoadPolicy(q.Paths.Policy...)
	if err == nil {
		q.policy = &policy
	}
	return policy, err
}

// absorb puts what has been read outside the lock into the state.
func (q *Queue) absorb(s *state.State) {
	if q.policy != nil {
		s.MaxPerUser, s.PolicyGPUs = q.policy.MaxGPUsPerUser, nil
		for _, g := range q.policy.GPUs {
			s.PolicyGPUs = append(s.PolicyGPUs, g.String())
		}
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
		g.Off = g.Index >= size && (size > 0 || g.Sampled == 0) || len(s.PolicyGPUs) > 0 && !slices.ContainsFunc(s.PolicyGPUs, g.Is)
	}
}
