package local

import (
	"gpurun/internal/data/state"
	"gpurun/internal/job"
	"gpurun/internal/task/early"
)

// This file has the processes of a sweep of Python calls start before their turn. See package early.

const (
	mostAhead = 4 // processes, each of a few hundred MiB
	longQueue = 4 // other jobs that wait
)

// ahead is what a sweeper has started early.
type ahead struct {
	earlyArgs []string // nil if nothing may be
	ready     []*link  // the supervisors of those processes, oldest first
}

// planAhead leaves out shares and MPS, whose variables libraries read as they are
// loaded, and snapshots, in which a run's directory and path are known only at its start.
func planAhead(spec *job.Spec) ahead {
	if spec.Num == 0 || spec.MemoryMiB > 0 || spec.AutoMemory || spec.MPS || spec.Snapshot {
		return ahead{}
	}
	return ahead{earlyArgs: early.Command(spec.Args)}
}

// lookAhead keeps a process ready for each run that is likely to start next.
func (s *sweeper) lookAhead() {
	if s.earlyArgs == nil || s.member.Job.Phase == state.Offered {
		return
	}
	places := s.home.places.Load()
	if places == nil {
		s.home.urgent.do(func() { go s.Post(func() {}) }) // to look again once they are made
		return
	}
	wanted := s.wantedAhead()
	s.dismissAhead(wanted)
	for len(s.ready) < wanted {
		supervisor, err := s.supervisors.take()
		if err != nil {
			return // the runs start as usual
		}
		env := s.Spec.Env.Unmarked().With("CUDA_VISIBLE_DEVICES=", deviceOrder).ForPython(places.helperDir, true)
		supervisor.send(message{Kind: doStartEarly, Assignment: &assignment{Args: s.earlyArgs, Env: env, Dir: s.Spec.Dir}})
		s.ready = append(s.ready, supervisor)
	}
}

func (s *sweeper) wantedAhead() int {
	entry, others := s.member.Job, 0
	for _, other := range s.member.State.Jobs {
		if other.Key != s.Key && other.Phase == state.Waiting {
			others++
		}
	}
	heldBack := s.Pauses != 0 || len(entry.After)+len(entry.AfterAny) > 0 || s.Spec.Early(s.Now()) > 0
	crowded := others >= longQueue || s.ceiling > 0
	if heldBack || crowded {
		return 0
	}
	return min(len(s.todo), max(len(s.runs), 1), mostAhead)
}

func (s *sweeper) dismissAhead(keep int) {
	for len(s.ready) > keep {
		last := len(s.ready) - 1
		s.supervisors.giveBack(s.ready[last])
		s.ready = s.ready[:last]
	}
}

// passOnReady gives a run the process that has had the longest to import.
func (s *sweeper) passOnReady(run *keeper) {
	if len(s.ready) > 0 {
		run.readied.Store(s.ready[0])
		s.ready = s.ready[1:]
	}
}

// takeSupervisor prefers the one that has started the task's process early.
func (k *keeper) takeSupervisor() (*link, error) {
	if supervisor := k.readied.Swap(nil); supervisor != nil {
		if supervisor.listen(nil) {
			return supervisor, nil
		}
		k.supervisors.giveBack(supervisor)
	}
	return k.supervisors.take()
}

// dropReadied is for a run that has ended without a start.
func (k *keeper) dropReadied() {
	if supervisor := k.readied.Swap(nil); supervisor != nil {
		k.supervisors.giveBack(supervisor)
	}
}
