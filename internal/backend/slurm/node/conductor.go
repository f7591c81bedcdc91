package node

import (
	"os"
	"os/exec"
	"slices"
	"strconv"
	"syscall"
	"time"

	"gpurun/internal/job"
	"gpurun/wrap"
)

// SpreadOptions have srun label each line with its node's rank, and leave it to the
// supervisors to end the job. It would kill those that are still saving.
func SpreadOptions() []string {
	return []string{"--ntasks-per-node=1", "--label", "--kill-on-bad-exit=0", "--wait=0"}
}

// conduct is the batch script of a job with --nodes. It runs srun, and keeps no time.
func (a *attempt) conduct() (code int, err error) {
	if err := a.open(); err != nil {
		return 0, err
	}
	defer a.close()
	signals, remarks := a.console.Signals(), a.begin()
	if a.files.Cancelled() {
		return a.finish(inSlurm, remarks), nil
	}
	ended := make(chan wrap.Result, 1)
	if err := a.startRanks(ended); err != nil {
		return a.finish(job.Refuse(err), remarks), nil
	}
	var stop job.Outcome
	for {
		select {
		case received := <-signals:
			switch sig := received.(syscall.Signal); sig {
			case syscall.SIGTERM, syscall.SIGINT:
				stop = inSlurm
				a.signalNodes(sig)
			case syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2:
				a.signalNodes(sig)
			}
		case result := <-ended:
			outcome, more := a.ranksOutcome(result.Code)
			if stop.Cause > outcome.Cause {
				outcome = stop
			}
			return a.finish(outcome, slices.Compact(append(remarks, more...))), nil
		}
	}
}

// startRanks puts srun out of reach of Slurm's SIGTERM, at which it would kill the tasks.
func (a *attempt) startRanks(ended chan<- wrap.Result) error {
	path, err := exec.LookPath("srun")
	if err != nil {
		return err
	}
	order, spec, nodes := *a.Order, *a.Spec, strconv.Itoa(a.Spec.Nodes)
	order.Batch, order.Spec, spec.Attempts = false, &spec, a.number
	args := append([]string{"srun", "--quiet", "--export=ALL", "--nodes=" + nodes, "--ntasks=" + nodes}, SpreadOptions()...)
	if cpus := os.Getenv("SLURM_CPUS_PER_TASK"); cpus != "" {
		args = append(args, "--cpus-per-task="+cpus) // Slurm 22.05 and 23.02 do not hand it down
	}
	_, err = wrap.Command{
		Path: path, Args: append(args, order.Command(Call{Run: a.Run, Args: a.Args})...), Env: os.Environ(),
		Streams: a.streams(),
		Grace:   time.Second, GraceOnly: true, Outlive: true, Ended: func(result wrap.Result) { ended <- result },
	}.Start()
	return err
}

// ranksOutcome goes by the node that came first, since srun's code may be that of
// one which was stopped as it started.
func (a *attempt) ranksOutcome(srunCode int) (o job.Outcome, remarks []string) {
	a.files.refresh()
	result := ParseResult(a.files.Read(ResultName))
	switch refusal := a.files.Read(RefusedName); {
	case refusal != "":
		return job.Outcome{Cause: job.Refused, Code: job.ExitRefused, Reason: "a node has no gpurun"}, nil
	case result == nil || result.Cause == Running:
		return job.Outcome{Code: srunCode}, nil
	case result.Cause == Exited:
		return job.Outcome{Code: result.Code, Reason: result.Reason}, result.Remarks
	case result.Cause == TimedOut:
		return job.Outcome{Cause: job.TimedOut, Code: job.ExitTimedOut}, result.Remarks
	}
	return inSlurm, result.Remarks
}
