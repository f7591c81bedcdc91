package local

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"gpurun/internal/job"
	"gpurun/internal/pool/history"
	"gpurun/internal/pool/queue"
	"gpurun/internal/pool/state"
	"gpurun/internal/sys/proc"
	"gpurun/internal/view/display"
)

// This file is a sweep on a machine that has no room for more processes. A run
// that gpurun cannot start has not failed: it waits, and holds no GPU meanwhile.

// threadsForARun is room for a runner, and for a small task to start children.
const threadsForARun = 40

type crowding struct {
	ceiling      int // how many runs there has been room for at once; 0 if for all
	ceilingAt    time.Time
	failedStarts int // in a row, with no run under way
}

// starting lists the runners that may not have all their threads yet.
func (s *sweeper) starting() []*runner {
	return slices.DeleteFunc(s.working(), func(r *runner) bool { return time.Since(r.born) > time.Second })
}

// makeDo gives back an offer for which no runner could be started.
func (s *sweeper) makeDo(cause error) {
	var delay job.Delay
	if working := len(s.working()); working > 0 {
		s.ceiling, s.ceilingAt = working, time.Now()
		s.queue.Warn(fmt.Sprintf("the sweep goes on with fewer runs at once: %v", cause))
	} else {
		s.failedStarts++
		delay.Length = job.BackOff(s.failedStarts)
		delay.Why = fmt.Sprintf("it could not start a run, and tries again after %s: %v", display.Duration(delay.Length), cause)
		s.queue.Warn(fmt.Sprintf("the sweep waits, since it cannot start a run: %v", cause))
	}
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

// bury deals with a runner that has died. One that never got ready has read no
// order, so its run goes back in line.
func (s *sweeper) bury(r *runner, wasReady bool) {
	if wasReady || r.run == 0 || s.Phase == job.Stopping {
		s.hear(r, history.Lost, job.ExitRefused, 0)
		return
	}
	s.todo = slices.Insert(s.todo, 0, r.run)
	r.run, s.given = 0, 0
	s.makeDo(errors.New("its process died as it started, perhaps because " + proc.Limit))
}
