package slurm

import (
	"fmt"
	"slices"
	"syscall"
	"time"

	"gpurun/internal/job"
	"gpurun/internal/pool/history"
	"gpurun/internal/pool/state"
	"gpurun/internal/task/life"
	"gpurun/internal/task/supervise"
	"gpurun/status"
)

// arrays is the task of a sweep in the foreground: its job arrays, watched from here.
type arrays struct {
	*Desk
	*life.Loop
	since time.Time // from when the pauses between looks grow
	next  *time.Timer
	err   error
}

// runSweep submits a sweep, and stays with it until it ends.
func (d *Desk) runSweep(spec *job.Spec, console *supervise.Console) (supervise.Result, error) {
	id, err := d.Submit(spec, console.Say)
	if err != nil {
		return supervise.Result{}, err
	}
	a := &arrays{Desk: d, Loop: life.New(job.NewMachine(state.NewKey(id, 0), job.Sweep, spec), console), since: time.Now()}
	if !spec.Quiet && d.Unsettled(a.Key) {
		console.Say(fmt.Sprintf("job %d is a sweep in Slurm; see the output of run K with gpurun --logs %[1]d.K", id))
	}
	a.Task, a.Queued = a, func() bool { tally := a.tally(); return tally.Total > 0 && tally.Waiting == tally.Total }
	a.Do = func(order job.Order) {
		switch order {
		case job.Prepare:
			a.Send(job.Prepared{Try: a.Try})
		case job.Launch:
			a.next = a.After(0, a.follow)
		}
	}
	a.Loop.Run(func() { a.Send(job.Offered{}) })
	console.Progress("")
	record, found := d.Queue.Ended(a.Key)
	if a.err == nil && (!found || record.ExitCode == nil) {
		a.err = fmt.Errorf("the end of job %d is not in the history; look for it with squeue", id)
	}
	if a.err != nil {
		return supervise.Result{}, a.err
	}
	a.conclude(record)
	return supervise.Result{Code: *record.ExitCode, Interrupted: a.Result().Interrupted}, nil
}

func (a *arrays) tally() status.Sweep {
	a.look()
	if i := slices.IndexFunc(a.live, func(j status.Job) bool { return job.KeyOf(j) == a.Key }); i >= 0 {
		return *a.live[i].Sweep
	}
	return status.Sweep{}
}

func (a *arrays) follow() {
	if tally := a.tally(); !a.Unsettled(a.Key) {
		a.Send(job.Gone{})
	} else if a.next = a.After(pause(a.since), a.follow); !a.Spec.Quiet {
		a.Console.Progress(fmt.Sprintf("%d/%d done, %d failed, %d running", tally.Succeeded+tally.Failed, tally.Total, tally.Failed, tally.Running))
	}
}

// signal has the launchers signalled.
func (a *arrays) signal(name string) {
	if a.since = time.Now(); a.stop(a.Key, name) != nil {
		a.err = fmt.Errorf("job %s could not be stopped, and goes on in Slurm; try gpurun --cancel %[1]s", a.Key)
		a.Send(job.Gone{})
	} else if a.next.Stop() {
		a.next.Reset(0)
	}
}

// Ask implements life.Task, as do the four after it.
func (a *arrays) Ask(syscall.Signal) {
	if a.Outcome.Cause == job.Interrupted {
		a.signal("INT")
	} else {
		a.signal("TERM")
	}
}

func (a *arrays) Kill()               { a.signal("KILL") }
func (*arrays) Signal(syscall.Signal) {}
func (*arrays) Freeze()               {}
func (*arrays) Thaw()                 {}

func (a *arrays) conclude(record history.Record) {
	ended := a.Queue.EndedRuns(record.ID)
	var failed []int64
	for run, r := range ended {
		if run > 0 && r.State != history.Succeeded {
			failed = append(failed, run)
		}
	}
	slices.Sort(failed)
	for _, line := range job.FailedRuns(a.Key, len(failed), func(i int) history.Record { return ended[failed[i]] }) {
		a.Console.Say(line)
	}
	if len(failed) > 0 && !a.Spec.Quiet {
		a.Console.Say(fmt.Sprintf("queue the %d that did not succeed again with gpurun --rerun %s", len(failed), a.Key))
	}
	if !a.Spec.Quiet {
		a.Console.Say(job.ClosingLine(record))
	}
}
