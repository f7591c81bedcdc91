package job

import (
	"fmt"

	"gpurun/internal/text/display"
)

// RootSettings is what root has decided about another user's job.
type RootSettings int

// Its owner may go further, but not back.
const (
	LimitByRoot RootSettings = 1 << iota
	PriorityByRoot
	PauseByRoot
)

func (s *step) amend(e Amend) error {
	if err := s.mayAmend(e); err != nil {
		return err
	}
	var settings RootSettings
	if e.Limit != nil {
		s.Spec.Limit, s.Spec.Limited, settings = *e.Limit, s.Spec.Limited && *e.Limit == s.Spec.Limit, LimitByRoot
	}
	if e.Priority != nil {
		s.Spec.Priority, settings = *e.Priority, settings|PriorityByRoot
	}
	if e.MaxParallel != nil {
		s.Spec.MaxParallel = *e.MaxParallel
	}
	if e.ByRoot {
		s.Spec.SetByRoot |= settings
	}
	s.do(Save)
	return nil
}

func (m *Machine) mayAmend(e Amend) error {
	spec := &m.Spec
	longer := e.Limit != nil && *e.Limit != spec.Limit && (*e.Limit == 0 || spec.Limit > 0 && *e.Limit > spec.Limit)
	switch {
	case e.MaxParallel != nil && m.Kind != Sweep:
		return fmt.Errorf("--max-parallel is for sweeps, and job %s is not one", m.Key)
	case e.ByRoot:
	case e.Priority != nil && *e.Priority > spec.Priority && spec.SetByRoot&PriorityByRoot != 0:
		return fmt.Errorf("root has set its priority to %d; ask root to raise it", spec.Priority)
	case longer && spec.SetByRoot&LimitByRoot != 0:
		return fmt.Errorf("root has set its time limit to %s; ask root for more", display.Duration(spec.Limit))
	case longer && *e.Limit == 0 && spec.MaxLimit > 0:
		return fmt.Errorf("the machine policy's max_time is %s, so the job must have a time limit",
			display.Duration(spec.MaxLimit))
	case longer:
		return spec.CheckLimit(*e.Limit)
	}
	return nil
}
