package job

import (
	"syscall"

	"gpurun/internal/data/history"
)

// Exit codes of gpurun's own.
const (
	ExitGaveUp        = 75
	ExitTimedOut      = 124
	ExitRefused       = 125
	ExitNotExecutable = 126
	ExitNotFound      = 127
	ExitInterrupted   = 128 + int(syscall.SIGINT)
	ExitCancelled     = 128 + int(syscall.SIGTERM)
)

// Cause is why an attempt ends. Of several, the highest counts.
type Cause int

// From Idle on, somebody has decided that the job is not to run any more.
const (
	Exited Cause = iota
	Preempted
	TimedOut
	Lost     // in a crash or a reboot
	Shutdown // SIGTERM, which is how a machine goes down
	Idle
	Refused // it turns out that it cannot start
	Cancelled
	Interrupted
)

// Final reports whether the job must never start again, whatever else happens.
func (c Cause) Final() bool { return c >= Idle }

// Outcome is how a job, or one attempt at it, came out.
type Outcome struct {
	Cause  Cause
	Code   int
	Reason string // for people only
	Class  string // of a failure's cause, such as GPUError, or "" if none is known

	HungUp    bool // the task is to hear it as SIGHUP
	Resumable bool // starting it again repeats no work
	Cramped   bool // it ran out of memory in a share that -m auto had chosen
	Misplaced bool // it failed at once for its card's fault
	Unseen    bool // for all that anybody knows, it has done its work
	Unstarted bool // the machine had no room for its process just then
	Spent     bool // it has used up an input that it cannot be given again
}

// Cancel is the outcome of a job that is cancelled, as in "by alice".
func Cancel(reason string) Outcome {
	return Outcome{Cause: Cancelled, Code: ExitCancelled, Reason: reason}
}

// Refuse is the outcome of a job that cannot start.
func Refuse(err error) Outcome {
	return Outcome{Cause: Refused, Code: ExitRefused, Reason: err.Error()}
}

// GiveUp is the outcome of a job that has waited as long as it may.
func GiveUp(reason string) Outcome {
	return Outcome{Cause: Cancelled, Code: ExitGaveUp, Reason: reason}
}

// BySignal is the reason of a job that SIGTERM has cut off.
const BySignal = "by a signal"

// Signalled is what a signal means to a job, if it means its end.
func Signalled(sig syscall.Signal) (o Outcome, ends bool) {
	switch sig {
	case syscall.SIGINT:
		return Outcome{Cause: Interrupted, Code: ExitInterrupted, Reason: "by Ctrl-C"}, true
	case syscall.SIGHUP:
		return Outcome{Cause: Cancelled, Code: 128 + int(sig), Reason: "by its terminal closing", HungUp: true}, true
	case syscall.SIGTERM, syscall.SIGQUIT:
		return Outcome{Cause: Shutdown, Code: ExitCancelled, Reason: BySignal}, true
	}
	return Outcome{}, false
}

// Succeeded reports whether the task ran to its end, and returned 0.
func (o Outcome) Succeeded() bool { return o.Cause == Exited && o.Code == 0 }

// State is the outcome's word in the history.
func (o Outcome) State() string {
	switch {
	case o.Succeeded():
		return history.Succeeded
	case o.Cause == Exited || o.Cause == Refused:
		return history.Failed
	case o.Cause == TimedOut:
		return history.TimedOut
	case o.Cause == Lost:
		return history.Lost
	}
	return history.Cancelled
}

// Verdict is what becomes of a job after an attempt.
type Verdict int

// A requeue, unlike a retry, is no fault of the job's, and so is free.
const (
	Finish Verdict = iota
	Retry
	Requeue
	Strand // leave it for --restore
)

// Next is the one place that decides whether a job runs again.
func Next(o Outcome, s *Spec) Verdict {
	switch {
	case o.Cause == Shutdown && s.Detached:
		return Strand
	case o.Cause >= Shutdown || o.Succeeded() || o.Spent || o.Unseen:
		return Finish
	case o.Cause == Preempted || o.Cramped || o.Misplaced || o.Unstarted || o.Cause == Lost && o.Resumable:
		return Requeue
	case s.Retried < s.Retry:
		return Retry
	}
	return Finish
}
