package local

import (
	"fmt"
	"time"

	"gpurun/internal/data/state"
	"gpurun/internal/job"
	"gpurun/internal/pool/queue"
	"gpurun/internal/text/display"
)

// This file is a sweep on a machine that has no room for more processes. A run
// that gpurun cannot start has not failed: it waits, and holds no GPU meanwhile.

type crowding struct {
	ceiling      int // how many runs there has been room for at once; 0 if for all
	ceilingAt    time.Time
	failedStarts int // since a run last ended
}

// lowerCeiling starts no more runs at once than there have been supervisors for.
func (s *sweeper) lowerCeiling(cause string) {
	s.ceiling, s.ceilingAt = max(s.supervisors.count(), 1), time.Now()
	s.queue.Warn("the sweep goes on with fewer runs at once: " + cause)
	s.member.Change(func(_ *queue.Tx, entry *state.Job) { entry.Retract() })
}

// makeDo gives back an offer for which no run could be put in the queue.
func (s *sweeper) makeDo(cause error) {
	s.failedStarts++
	delay := job.Delay{Length: job.BackOff(s.failedStarts)}
	delay.Why = fmt.Sprintf("it could not start a run, and tries again after %s: %v", display.Duration(delay.Length), cause)
	s.queue.Warn(fmt.Sprintf("the sweep waits, since it cannot start a run: %v", cause))
	s.member.Change(func(tx *queue.Tx, entry *state.Job) {
		entry.Retract()
		tx.PutOff(entry, delay)
	})
}

// mayTryMore lifts the ceiling now and then, and reports whether it has.
func (s *sweeper) mayTryMore() bool {
	if s.ceiling == 0 || time.Since(s.ceilingAt) < 5*time.Second {
		return false
	}
	s.ceiling = 0
	return true
}
