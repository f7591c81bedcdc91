package slurm

import (
	"fmt"
	"slices"
	"syscall"
	"time"

	"gpurun/internal/backend/local"
	"gpurun/internal/pool/history"
	"gpurun/internal/pool/queue"
	"gpurun/internal/pool/state"
	"gpurun/internal/task/ladder"
	"gpurun/internal/task/supervise"
	"gpurun/internal/view/display"
	"gpurun/status"
)

// Pause is how long to leave the controller alone, for one who has waited since then.
func Pause(since time.Time) time.Duration {
	return min(max(time.Since(since)/10, 250*time.Millisecond), 30*time.Second)
}

// runSweep submits a sweep, and stays with it until it ends.
func (d *Desk) runSweep(spec *local.Spec, console *supervise.Console) (supervise.Result, error) {
	id, err := d.Submit(spec, console.Say)
	if err != nil {
		return supervise.Result{}, err
	}
	key, began := state.NewKey(id, 0), time.Now()
	if !spec.Quiet && d.Unsettled(key) {
		console.Say(fmt.Sprintf("job %d is a sweep in Slurm; see the output of run K with gpurun --logs %[1]d.K", id))
	}
	steps, interrupted := ladder.Ladder{Started: began}, false
	for d.Unsettled(key) {
		var signal string
		select {
		case sig := <-console.Signals():
			switch sig {
			case syscall.SIGINT:
				signal = d.climb(&steps, id, console)
				interrupted = interrupted || signal != ""
			case syscall.SIGTERM, syscall.SIGHUP:
				signal = "TERM"
			case syscall.SIGTSTP:
				console.Suspend()
			}
		case <-time.After(Pause(began)):
		}
		if signal != "" {
			if began = time.Now(); d.stop(key, signal) != nil {
				return supervise.Result{}, fmt.Errorf("job %d could not be stopped, and goes on in Slurm; try gpurun --cancel %[1]d", id)
			}
		}
		if tally := d.progress(id); tally != nil && !spec.Quiet {
			console.Progress(fmt.Sprintf("%d/%d done, %d failed, %d running", tally.Succeeded+tally.Failed, tally.Total, tally.Failed, tally.Running))
		}
	}
	console.Progress("")
	record, found := d.Queue.Ended(key)
	if !found || record.ExitCode == nil {
		return supervise.Result{}, fmt.Errorf("the end of job %d is not in the history; look for it with squeue", id)
	}
	d.listFailures(id, console)
	if !spec.Quiet {
		console.Say(closingLine(record))
	}
	return supervise.Result{Code: *record.ExitCode, Interrupted: interrupted}, nil
}

func (d *Desk) progress(id int64) *status.Sweep {
	jobs, err := d.Refresh()
	if err != nil {
		d.Queue.Warn(err.Error())
		return nil
	}
	if i := slices.IndexFunc(jobs, func(j status.Job) bool { return j.ID == id }); i >= 0 {
		return jobs[i].Sweep
	}
	return nil
}

// climb takes a Ctrl-C, and returns the signal for the launchers, if any.
func (d *Desk) climb(steps *ladder.Ladder, id int64, console *supervise.Console) string {
	if tally := d.progress(id); tally != nil && tally.Waiting == tally.Total {
		return "TERM"
	}
	step, words := steps.Climb(time.Now())
	console.Say(words)
	return [...]string{ladder.Warn: "", ladder.Stop: "INT", ladder.Kill: "KILL"}[step]
}

func (d *Desk) listFailures(id int64, console *supervise.Console) {
	j, err := d.load(id)
	if err != nil {
		return
	}
	failed := slices.DeleteFunc(j.runs(), func(run int64) bool { return j.Settled[run] == history.Succeeded || j.Settled[run] == "" })
	for _, run := range failed[:min(len(failed), 20)] {
		console.Say(fmt.Sprintf("run %d.%d %s: %s", id, run, queue.Failure(history.Record{State: j.Settled[run]}), display.Command(j.runSpec(run).Info().Command)))
	}
	if len(failed) > 0 && !j.spec.Quiet {
		console.Say(fmt.Sprintf("queue the %d that did not succeed again with gpurun --rerun %d", len(failed), id))
	}
}
