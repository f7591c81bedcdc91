package slurm

import (
	"cmp"
	"strings"
	"time"

	"gpurun/internal/backend/slurm/node"
	"gpurun/internal/job"
	"gpurun/internal/text/display"
)

// evidence is all that is known of a job that Slurm has finished with.
type evidence struct {
	row       *row         // nil once Slurm has forgotten it
	result    *node.Result // nil if it never started, or the node's files are not ours
	refusal   string       // from a node on which no gpurun runs
	cancelled bool         // by gpurun --cancel
	limit     time.Duration
}

func (j *submission) evidence(run int64, r *row) evidence {
	files := j.files(run)
	return evidence{
		row: r, result: node.ParseResult(files.Read(node.ResultName)), refusal: strings.TrimSpace(files.Read(node.RefusedName)),
		cancelled: files.Cancelled(), limit: j.limit(run),
	}
}

// An outcome has the times that the history needs.
type outcome struct {
	job.Outcome
	times
	remarks []string
}

// reason is the outcome's, with the remarks.
func (o outcome) reason() string {
	return (&job.Machine{Outcome: o.Outcome, Remarks: o.remarks}).Reason()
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
		o.ended = r.end
		if r.node != "" {
			o.started, o.attempts = r.start, 1
		}
	}
	if r := e.result; r != nil {
		o.started, o.ended, o.attempts = r.Began, cmp.Or(o.ended, r.Ended), r.Attempt
		o.remarks = r.Remarks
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
	r, res := *cmp.Or(e.row, &row{}), *cmp.Or(e.result, &node.Result{})
	finished := res.Cause == node.Exited && res.Code == 0 || r.state == "COMPLETED"
	switch {
	case e.cancelled && !finished:
		return job.Cancel(byCancel)
	case e.refusal != "" && !finished:
		return job.Outcome{Cause: job.Refused, Code: job.ExitRefused, Reason: display.Text(e.refusal)}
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
	case res.Cause == node.TimedOut, r.code == job.ExitTimedOut && res.Cause != node.Exited && e.limit > 0 &&
		r.end.Sub(r.start) > e.limit-time.Second:
		return job.Outcome{Cause: job.TimedOut, Code: job.ExitTimedOut}
	case res.Cause == node.Stopped || res.Cause == node.Interrupted:
		return job.Cancel("in Slurm")
	case res.Cause == node.Exited && r.state != "COMPLETED" && r.code == 0:
		return job.Outcome{Code: res.Code, Reason: res.Reason}
	case r.state == "FAILED" && (r.node == "" || r.code == 0):
		return job.Outcome{Code: job.ExitRefused, Reason: "Slurm could not start it: " + cmp.Or(r.reason, "it gave no reason")}
	case r.state == "FAILED" && e.result == nil && r.reason != "NonZeroExitCode":
		return job.Outcome{
			Code: r.code, Reason: "Slurm says " + cmp.Or(r.reason, "no more") +
				"; check that the nodes share your home directory",
		}
	case e.row != nil:
		return job.Outcome{Code: r.code, Reason: res.Reason}
	case e.result != nil:
		return job.Outcome{Cause: job.Lost, Code: 1, Reason: "it was killed or its node failed, and Slurm has forgotten it"}
	}
	return job.Cancel("in Slurm, which has since forgotten it")
}
