package slurm

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"gpurun/internal/job"
	"gpurun/internal/user/private"
)

// A result is what the launcher wrote last.
type result struct {
	cause        string // running, exit, time, stop or interrupt
	code         int
	began, ended time.Time
	attempt      int
}

func parseResult(text string) *result {
	var r result
	var began, ended string
	if _, err := fmt.Sscanf(text, "%s %d %s %s %d\n", &r.cause, &r.code, &began, &ended, &r.attempt); err != nil {
		return nil
	}
	r.began, r.ended = epoch(began), epoch(ended)
	return &r
}

// evidence is all that is known of a job that Slurm has finished with.
type evidence struct {
	row       *row    // nil once Slurm has forgotten it
	result    *result // nil if it never started, or the node's files are not ours
	cancelled bool    // by gpurun --cancel
	limit     time.Duration
}

func (j *submission) evidence(run int64, r *row) evidence {
	data, _ := j.Store.Read(j.id, private.RunFile(resultName, run)) // a missing one is evidence too
	return evidence{row: r, result: parseResult(string(data)), cancelled: j.cancelled(run), limit: j.limit(run)}
}

// An outcome has the times that the history needs.
type outcome struct {
	job.Outcome
	times
}

type times struct {
	started, ended time.Time
	attempts       int
}

const (
	afterFailure = "while it waited for another job to succeed"
	byCancel     = "with gpurun --cancel"
)

func (e evidence) outcome() (o outcome) {
	if r := e.row; r != nil {
		if o.ended = r.end; r.node != "" {
			o.started, o.attempts = r.start, 1
		}
	}
	if r := e.result; r != nil {
		o.started, o.ended, o.attempts = r.began, cmp.Or(o.ended, r.ended), r.attempt
	}
	if now := time.Now(); o.ended.IsZero() || o.ended.After(now) {
		o.ended = now
	}
	o.Outcome = e.verdict()
	return o
}

// verdict goes by Slurm's state before any exit code: a job that was cancelled
// or ran out of time often has a code of 0.
func (e evidence) verdict() job.Outcome {
	r, res := *cmp.Or(e.row, &row{}), *cmp.Or(e.result, &result{})
	finished := res.cause == "exit" && res.code == 0 || r.state == "COMPLETED"
	switch {
	case e.cancelled && !finished:
		return job.Cancel(byCancel)
	case r.state == "TIMEOUT" || r.state == "DEADLINE":
		return job.Outcome{Cause: job.TimedOut, Code: job.ExitTimedOut}
	case r.state == "CANCELLED" && strings.HasPrefix(r.reason, "Dependency"):
		return job.Cancel(afterFailure)
	case r.state == "CANCELLED":
		return job.Cancel("in Slurm")
	case r.state == "PREEMPTED":
		return job.Cancel("by Slurm, for another job")
	case r.state == "OUT_OF_MEMORY":
		return job.Outcome{Code: 137, Reason: "out of memory; ask for more with --ram SIZE"}
	case r.state == "NODE_FAIL" || r.state == "BOOT_FAIL":
		return job.Outcome{Cause: job.Lost, Code: 1, Reason: "its node failed"}
	case res.cause == "time", r.code == job.ExitTimedOut && res.cause != "exit" && e.limit > 0 && r.end.Sub(r.start) > e.limit-time.Second:
		return job.Outcome{Cause: job.TimedOut, Code: job.ExitTimedOut}
	case res.cause == "stop" || res.cause == "interrupt":
		return job.Cancel("in Slurm")
	case res.cause == "exit" && r.state != "COMPLETED" && r.code == 0:
		return job.Outcome{Code: res.code}
	case r.state == "FAILED" && (r.node == "" || r.code == 0):
		return job.Outcome{Code: job.ExitRefused, Reason: "Slurm could not start it: " + cmp.Or(r.reason, "it gave no reason")}
	case r.state == "FAILED" && e.result == nil && r.reason != "NonZeroExitCode":
		return job.Outcome{Code: r.code, Reason: "Slurm says " + cmp.Or(r.reason, "no more") + "; check that the nodes share your home directory"}
	case e.row != nil:
		return job.Outcome{Code: r.code}
	case e.result != nil:
		return job.Outcome{Cause: job.Lost, Code: 1, Reason: "it was killed or its node failed, and Slurm has forgotten it"}
	}
	return job.Cancel("in Slurm, which has since forgotten it")
}
