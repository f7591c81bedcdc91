package queue

import (
	"errors"
	"slices"
	"time"

	"gpurun/internal/pool/state"
)

// Snapshot is the state for a report. It brings the state up to date if it
// can, and otherwise reads it as it is, so it works while the lock is stuck.
func (q *Queue) Snapshot() (*state.State, error) { return q.snapshot(q.looksOver) }

// Unsettled is Snapshot for those who need to know how a job ends. One that
// has died stays in it until an update has put that in the history.
func (q *Queue) Unsettled() (*state.State, error) {
	return q.snapshot(func(j *state.Job) bool { return q.inspect(j.Key).marked(ended) })
}

// snapshot leaves out the jobs that are gone, if no update can.
func (q *Queue) snapshot(gone func(*state.Job) bool) (*state.State, error) {
	var s *state.State
	var err error
	// A job that has only just started has not yet written its pid, and one that
	// a lost state has called in has not yet answered.
	for range 20 {
		s, err = q.Update(300*time.Millisecond, func(tx *Tx) error {
			tx.sweepDirectory()
			return nil
		})
		if err != nil || !slices.ContainsFunc(s.Jobs, justStarted) && len(s.Missing) == 0 {
			break
		}
		time.Sleep(10 * time.Millisecond)
	}
	var newer *state.NewerError
	if err == nil || errors.As(err, &newer) {
		return s, err
	}
	s, peekErr := q.Peek()
	if peekErr != nil {
		return nil, err
	}
	q.Complain(err)
	if s.Boot == "" {
		s.Declared = q.declared()
	}
	q.absorb(s)
	s.Jobs = slices.DeleteFunc(s.Jobs, gone)
	return s, nil
}

func (q *Queue) looksOver(j *state.Job) bool {
	if j.Phase == state.Reserved {
		return j.Elapsed(Now()) >= j.Limit
	}
	lease := q.inspect(j.Key)
	// A sweep outlasts its keeper, and only an update can tell how it has ended.
	return lease.marked(ended) || j.Sweep == nil && !lease.held && len(q.departed([]*state.Job{j})) > 0
}

func justStarted(j *state.Job) bool {
	return j.Phase == state.Running && j.Task != nil && j.Task.PID == 0 && j.Elapsed(Now()) < time.Second
}
