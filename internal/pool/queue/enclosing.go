package queue

import (
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"gpurun/internal/data/state"
	"gpurun/internal/sys/proc"
)

// Enclosing finds the running job or reservation that this process is part of.
// tag is the value of TagVariable, which may have been cleared on the way here.
func (q *Queue) Enclosing(s *state.State, tag string) *state.Job {
	key, _, _ := strings.Cut(tag, "@")
	if j := s.Job(state.Key(key)); j != nil && j.Tag() == tag && j.Holds() {
		return j
	}
	// We may be the task itself, or have been given a new session by it.
	own, _ := unix.Getsid(0)
	parents, _ := unix.Getsid(os.Getppid())
	for _, session := range slices.Compact([]int{own, parents}) {
		// Backwards, because a nested task holds its parent's lease too.
		for _, j := range slices.Backward(s.Jobs) {
			if session > 1 && j.Holds() && j.Task != nil && q.leads(j, session) {
				return j
			}
		}
	}
	return nil
}

// leads reports whether the job's task leads the session.
func (q *Queue) leads(j *state.Job, session int) bool {
	if j.Task.PID != 0 {
		return j.Task.Session == session && j.Task.Namespace == proc.PIDNamespace() && proc.Alive(j.Task.PID, j.Task.PIDStart)
	}
	// Its pid is not written down yet.
	lease, err := os.Lstat(q.dir.Path(leaseName(j.Key)))
	return err == nil && proc.HasOpen(session, lease)
}
