package local

import (
	"time"

	"gpurun/internal/job"
	"gpurun/internal/user/logfile"
)

// This file reads the class of a failure's cause from the end of the attempt's output.

// holdForLog is how long the GPUs are kept for that.
const holdForLog = 500 * time.Millisecond

// hasLog is false for a job whose output goes straight to its caller's files.
func (k *keeper) hasLog() bool { return k.log != nil || k.Console.HasTerminal() || k.Spec.AutoMemory }

// logEnd is where the next attempt's output will begin, or 0 if the home is slow to say.
func (h *home) logEnd() int64 {
	end := make(chan int64, 1)
	if !h.urgent.await(h.urgent.do(func() { end <- logfile.End(h.LogPath(h.id, h.run)) }), homeTimeout) {
		return 0
	}
	return <-end
}

// classify tells the machine that the task is gone, once the log has shown why it has failed. A slow
// home costs the class. Only -m auto waits on for it, since there it decides whether the job runs again.
func (a *attempt) classify(gone job.Gone) {
	mayBeCramped := a.mayBeCramped(gone)
	failed := gone.NeedsLog() && !gone.Stopped && a.report.Refusal == "" && a.Phase != job.Stopping
	a.awaitingLog = &gone
	if !a.hasLog() || !failed && !mayBeCramped {
		a.letGo("")
		return
	}
	a.After(holdForLog, func() {
		if a.awaitingLog != nil {
			a.release()
		}
	})
	timeout := 1000 * time.Hour
	if !mayBeCramped {
		timeout = homeTimeout
		a.After(timeout, func() { a.letGo("") })
	}
	h, from := a.home, a.logStart
	go func() {
		if a.log == nil {
			a.Console.Flush()
			a.Console.FlushLog(timeout)
		}
		a.log.flushOwn(timeout)
		class := h.Class(h.id, h.run, from)
		a.Post(func() { a.letGo(class) })
	}()
}

// letGo ends the wait for the log, if there is one.
func (a *attempt) letGo(logged string) {
	gone := a.awaitingLog
	if gone == nil {
		return
	}
	a.awaitingLog = nil
	gone.Outcome = gone.Classified(logged)
	gone.Cramped = logged == job.OutOfGPUMemory && a.mayBeCramped(*gone)
	a.judgeCards(*gone)
}
