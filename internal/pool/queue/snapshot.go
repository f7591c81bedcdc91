package queue

import (
	"errors"
	"slices"
	"time"

	"gpurun/internal/data/state"
)

// Snapshot is the state for a report. It brings the state up to date if it
// can, and otherwise reads it as it is, so it works while the lock is stuck.
func (q *Queue) Snapshot() (*state.State, error) { return q.snapshot(false) }

// SnapshotForWait is Snapshot for one who waits to hear how a job has ended. While the
// lock is busy, a job that has died stays in it, since its record is still to come.
func (q *Queue) SnapshotForWait() (*state.State, error) { return q.snapshot(true) }

func (q *Queue) snapshot(patient bool) (*state.State, error) {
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
	now := Now()
	s.Jobs = slices.DeleteFunc(s.Jobs, func(j *state.Job) bool {
		if patient && Busy(err) {
			return q.inspect(j.Key).marked(ended)
		}
		if j.Phase == state.Reserved {
			return j.Elapsed(now) >= j.Limit
		}
		lease := q.inspect(j.Key)
		// A sweep outlasts its keeper, and only an update can tell how it has ended.
		return lease.marked(ended) || j.Sweep == nil && !lease.held && len(q.departed([]*state.Job{j})) > 0
	})
	return s, nil
}

func justStarted(j *state.Job) bool {
	return j.Phase == state.Running && j.Task != nil && j.Task.PID == 0 && j.Elapsed(Now()) < time.Second
}
