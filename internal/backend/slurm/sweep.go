package slurm

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"gpurun/internal/data/history"
	"gpurun/internal/data/state"
	"gpurun/internal/job"
	"gpurun/internal/task/life"
	"gpurun/internal/task/terminal"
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
func (d *Desk) runSweep(spec *job.Spec, console *terminal.Console) (terminal.Result, error) {
	id, err := d.Submit(spec, console.Say)
	if err != nil {
		return terminal.Result{}, err
	}
	a := &arrays{Desk: d, Loop: life.New(job.NewMachine(state.NewKey(id, 0), job.Sweep, spec), console), since: time.Now()}
	if !spec.Quiet && d.unended(a.Key) {
		console.Say(sweepLine(id))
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
		return terminal.Result{}, a.err
	}
	for _, line := range d.closingLines(record, spec.Quiet) {
		console.Say(line)
	}
	return terminal.Result{Code: *record.ExitCode, Interrupted: a.Result().Interrupted}, nil
}

func (a *arrays) tally() status.Sweep {
	a.look()
	if i := slices.IndexFunc(a.live, func(j status.Job) bool { return job.KeyOf(j) == a.Key }); i >= 0 {
		return *a.live[i].Sweep
	}
	return status.Sweep{}
}

func (a *arrays) follow() {
	tally := a.tally()
	if !a.unended(a.Key) {
		a.Send(job.Gone{})
		return
	}
	a.next = a.After(pause(a.since), a.follow)
	if !a.Spec.Quiet {
		done := tally.Total - tally.Waiting - tally.Running
		a.Console.Progress(fmt.Sprintf("%d/%d done, %d failed, %d running", done, tally.Total, tally.Failed, tally.Running))
	}
}

// signal has the nodes signalled.
func (a *arrays) signal(name string) {
	a.since = time.Now()
	if a.stop(a.Key, name, job.Unset) != nil {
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

func sweepLine(id int64) string {
	return fmt.Sprintf("job %d is a sweep in Slurm; see the output of run K with gpurun --logs %[1]d.K", id)
}

// closingLines tell how a sweep has ended.
func (d *Desk) closingLines(record history.Line, quiet bool) []string {
	key, ended := state.NewKey(record.ID, 0), d.Queue.EndedRuns(record.ID)
	var failed []int64
	for run, r := range ended {
		if run > 0 && r.State != history.Succeeded {
			failed = append(failed, run)
		}
	}
	slices.Sort(failed)
	lines := job.FailedRuns(key, len(failed), func(i int) history.Line { return ended[failed[i]] })
	if quiet {
		return lines
	}
	if len(failed) > 0 {
		lines = append(lines, fmt.Sprintf("queue the %d that did not succeed again with gpurun --rerun %s", len(failed), key))
	}
	return append(lines, job.ClosingLine(record))
}

// tell adds to a sweep's own log. The history has the same facts, so it may fail.
func (j *submission) tell(lines ...string) {
	if log, err := j.Store.OpenLog(j.id, 0); err == nil {
		defer log.Close()
		fmt.Fprintln(log, job.Prefix+strings.Join(lines, "\n"+job.Prefix))
	}
}
