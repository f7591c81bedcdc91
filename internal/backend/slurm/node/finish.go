package node

import (
	"fmt"
	"strconv"
	"strings"

	"gpurun/internal/job"
	"gpurun/internal/text/display"
)

// finish records the attempt's outcome, does what follows from it, and returns the exit code.
func (a *attempt) finish(o job.Outcome, remarks []string) int {
	o, remarks = a.deliverOutputs(o, remarks)
	if o.Cause == job.Refused {
		a.console.Say(display.Text(o.Reason))
	}
	decides := a.record(o, remarks)
	switch {
	case !decides:
		return 0 // srun returns the highest code, which is to be that of the node that ended the job
	case a.rank != noRank && causeOf(o) == Exited:
		a.stopOthers(o.Code)
	case a.rank == noRank && causeOf(o) == Stopped && a.outOfTime():
		o = job.Outcome{Cause: job.TimedOut, Code: job.ExitTimedOut}
		a.record(o, remarks)
	case a.Batch:
		a.retry(o)
	}
	// Slurm judges dependencies by this code, so a task that was stopped must not pass.
	if o.Cause == job.Interrupted {
		return job.ExitCancelled
	}
	return o.Code
}

// outOfTime reports whether it is Slurm's own limit that ends the job.
func (a *attempt) outOfTime() bool {
	state := a.slurmState()
	return strings.Contains(state, "TIMEOUT") || strings.Contains(state, "TimeLimit")
}

// retry has Slurm queue the job again, if it is to be.
func (a *attempt) retry(o job.Outcome) {
	spec := *a.Spec
	spec.Retried, _ = strconv.Atoi(strings.TrimSpace(a.files.Read(retriedName))) // there is none before the first
	if job.Next(o, &spec) != job.Retry || a.files.Cancelled() || a.endedBySlurm() {
		return
	}
	err := a.files.write(retriedName, fmt.Appendln(nil, spec.Retried+1))
	if err == nil {
		a.console.Say(fmt.Sprintf("job %s failed with exit code %d; retry %d of %d", a.key, o.Code, spec.Retried+1, spec.Retry))
		_, err = ask("scontrol", "requeue", a.slurmID())
	}
	if err != nil {
		a.console.Say("warning: it cannot be run again: " + err.Error())
	}
}

// endedBySlurm is for a task that had Slurm's SIGTERM an instant before we did.
func (a *attempt) endedBySlurm() bool {
	state, _, _ := strings.Cut(a.slurmState(), " ")
	return state == "COMPLETING" || state == "CANCELLED" || state == "PREEMPTED" || state == "TIMEOUT"
}
