package local

import (
	"os"
	"strconv"

	"gpurun/internal/data/state"
	"gpurun/internal/job"
	"gpurun/internal/sys/proc"
)

// A claim is the job of Python's gpurun.acquire(). The work is done by the process that
// has asked, and the task only stands in for that: it exits with the code that the process
// tells it, or kills itself if the process has gone without a word.

// showClaimant has a claim listed under the command of the process that has asked.
func showClaimant(spec *job.Spec) {
	pid, _ := strconv.Atoi(os.Getenv(state.ForVariable)) // most jobs have none
	if pid == 0 {
		return
	}
	if args := proc.Args(pid); len(args) > 0 {
		spec.Shown = spec.Secrets.Mask(args)
	}
}

// claimUntold is the outcome of a claim whose task has died of a signal.
var claimUntold = job.Outcome{
	Cause: job.Lost, Unseen: true,
	Reason: "the program ended without saying whether it had succeeded; " +
		"to have that recorded, use `with gpurun.acquire():`",
}
