package slurm

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"syscall"
	"time"

	"gpurun/internal/backend/local"
	"gpurun/internal/pool/history"
	"gpurun/internal/task/ladder"
	"gpurun/internal/task/supervise"
	"gpurun/internal/view/display"
)

// Run keeps a job in the foreground, through srun, or a sweep through sbatch.
// With terminal, the task gets one on its node.
func (d *Desk) Run(spec *local.Spec, console *supervise.Console, terminal bool) (supervise.Result, error) {
	if spec.Sweep != "" {
		return d.runSweep(spec, console)
	}
	r, err := d.prepare(spec, console.Say)
	if err != nil {
		return supervise.Result{}, err
	}
	if r.doom != "" {
		console.Say(fmt.Sprintf("job %d was cancelled before it started: %s", r.id, r.doom))
		return supervise.Result{Code: local.ExitCancelled}, r.abandon()
	}
	console.OnHangUp(func() (*os.File, error) { return d.Store.OpenLog(r.id, 0) })
	r.terminal = terminal
	var started time.Time
	for {
		a := &attempt{request: r, console: console}
		o := a.run()
		started = cmp.Or(started, o.started)
		spec.Attempts++
		switch {
		case a.stopping != nil || o.started.IsZero():
		case a.preempted && spec.Preemptible:
			a.note("job %d has given way, and waits to run again", r.id)
			r.again()
			continue
		case o.state != history.Succeeded && o.state != history.Cancelled && spec.Retried < spec.Retry:
			spec.Retried++
			a.note("job %d failed with exit code %d; retry %d of %d", r.id, o.code, spec.Retried, spec.Retry)
			r.again()
			continue
		}
		if o.started = started; !started.IsZero() {
			o.attempts = spec.Attempts
		}
		record := r.record(0, o)
		if err := errors.Join(d.Queue.Record(record), r.close()); err != nil {
			console.Say("warning: " + err.Error())
		}
		if !spec.Quiet || o.code == local.ExitRefused && o.reason != "" || o.code == local.ExitGaveUp && started.IsZero() {
			console.Say(closingLine(record))
		}
		return supervise.Result{Code: o.code, Interrupted: a.interrupted}, nil
	}
}

// again makes the next attempt a new job to Slurm.
func (r *request) again() {
	r.Token, r.Parts, r.conditions, r.spec.MaxWait = r.Token[:min(len(r.Token), 12)]+"."+strconv.Itoa(r.spec.Attempts), []part{{}}, nil, local.Unset
	_ = errors.Join(r.save(), r.Store.Remove(r.id, resultName)) // a failure was reported when the job was stored
}

func closingLine(r history.Record) string {
	line := fmt.Sprintf("job %d ", r.ID)
	switch {
	case r.State == history.Succeeded:
		line += "succeeded"
	case r.State == history.TimedOut:
		line += "reached its time limit"
	case r.State == history.Cancelled:
		line += "was cancelled " + r.Reason
	case r.Reason != "":
		line += "failed (" + display.Text(r.Reason) + ")"
	default:
		line += "failed"
	}
	if r.Started.IsZero() || r.ExitCode == nil {
		return line
	}
	return line + fmt.Sprintf(": exit code %d, started %s, ended %s, total %s", *r.ExitCode,
		display.Clock(r.Started, r.Ended), display.Clock(r.Ended, r.Ended), display.Duration(r.Ended.Sub(r.Started)))
}

// An attempt is one run of srun.
//
// srun has a session or a group of its own, so it hears only from us. It passes
// SIGINT on to the launcher, or gives up waiting. At SIGTERM it kills the job.
type attempt struct {
	*request
	console *supervise.Console
	srun    *supervise.Task
	row     *row // the last that squeue gave
	ladder  ladder.Ladder
	kill    <-chan time.Time

	stopping                          *outcome // why it was asked to stop
	interrupted, preempted, explained bool
}

func (a *attempt) note(format string, args ...any) {
	if !a.spec.Quiet {
		a.console.Say(fmt.Sprintf(format, args...))
	}
}

func (a *attempt) start() (err error) {
	mode := "--unbuffered"
	if a.terminal {
		mode = "--pty"
	}
	args := slices.Concat([]string{"srun", "--quiet", "--disable-status", mode, "--comment=" + a.comment(0)},
		dependencyOptions(a.conditions), a.options, []string{shell, "-p", "-c", a.preamble() + `gr_main "$@"`, "gpurun"}, taskArgs(a.spec))
	command := supervise.Command{Args: args, Env: a.environment(), StopSignal: syscall.SIGINT, Grace: time.Second, Console: a.console, Outlive: true}
	if command.Path, err = find("srun"); err == nil {
		a.srun, err = command.Start()
	}
	a.ladder.Started = time.Now()
	return err
}

func (a *attempt) run() outcome {
	select {
	case sig := <-a.console.Signals():
		if a.interrupted = sig == syscall.SIGINT; a.interrupted || sig == syscall.SIGTERM {
			a.stopping = a.cause(sig)
			return *a.stopping
		}
	default:
	}
	deadman, err := startDeadman()
	if err == nil {
		defer deadman.disarm()
		err = a.start()
	}
	if err != nil {
		return outcome{state: history.Failed, code: local.ExitRefused, reason: err.Error(), ended: time.Now()}
	}
	deadman.arm(a.srun.PID())
	explain := time.After(time.Second)
	var giveUp <-chan time.Time
	if a.spec.MaxWait != local.Unset {
		giveUp = time.After(max(a.spec.MaxWait, 2*time.Second)) // Slurm needs a moment even for a free GPU
	}
	for {
		select {
		case result := <-a.srun.Done():
			deadman.disarm() // the pid is no longer srun's
			return a.conclude(result.Code)
		case sig := <-a.console.Signals():
			a.signal(sig.(syscall.Signal))
		case stopped := <-a.srun.Suspended():
			if stopped {
				a.suspend()
			}
		case <-explain:
			explain = a.explain()
		case <-giveUp:
			if a.stopping == nil && a.waits() {
				a.stop(&outcome{state: history.Cancelled, code: local.ExitGaveUp, reason: "since Slurm had not started it in time"}, true)
			}
		case <-a.kill:
			a.srun.Signal(syscall.SIGTERM)
		}
	}
}

// explain says why the job waits, and when to look again. srun has no way to
// give up on a dependency that has failed, so that is done here.
func (a *attempt) explain() <-chan time.Time {
	again := time.After(max(Pause(a.ladder.Started), time.Second))
	switch waits := a.waits(); {
	case a.stopping != nil || a.row != nil && a.row.phase() != "waiting":
		return nil
	case !waits || a.row == nil:
		return again
	case a.row.reason == "DependencyNeverSatisfied":
		a.stop(&outcome{state: history.Cancelled, code: local.ExitCancelled, reason: afterFailure}, true)
		return nil
	case !a.explained:
		a.explained = true
		a.note("job %d waits as Slurm job %s: %s", a.id, a.row.id, display.Text(cmp.Or(a.row.reason, a.row.state)))
	}
	if len(a.conditions) == 0 {
		return nil
	}
	return again
}

// look asks squeue, and reports whether it has answered.
func (a *attempt) look(patience time.Duration) bool {
	rows, err := client{a.Conf, patience}.rows()
	if err == nil {
		a.row = a.pick(rows)[0]
	}
	return err == nil
}

// waits says no when in doubt, so that one Ctrl-C never stops running work.
func (a *attempt) waits() bool {
	if a.row != nil && a.row.phase() != "waiting" || !a.look(3*time.Second) {
		return false
	}
	if a.row == nil {
		return !a.Store.Has(a.id, resultName) && time.Since(a.ladder.Started) < patience
	}
	if a.row.phase() != "waiting" && a.row.start.After(a.ladder.Started) {
		a.ladder.Started = a.row.start
	}
	return a.row.phase() == "waiting"
}

func (a *attempt) cause(sig os.Signal) *outcome {
	o := &outcome{state: history.Cancelled, code: local.ExitCancelled, reason: "by a signal", ended: time.Now()}
	switch {
	case sig == syscall.SIGINT:
		o.code, o.reason = 128+int(syscall.SIGINT), "by Ctrl-C"
	case sig == syscall.SIGHUP:
		o.code, o.reason = 128+int(syscall.SIGHUP), "by its terminal closing"
	case a.cancelled(0):
		o.reason = "with gpurun --cancel"
	}
	return o
}

func (a *attempt) signal(sig syscall.Signal) {
	switch sig {
	case syscall.SIGINT:
		a.interrupt()
	case syscall.SIGTERM, syscall.SIGHUP:
		a.stop(a.cause(sig), true)
	case syscall.SIGTSTP:
		a.suspend()
	case syscall.SIGCONT:
		a.srun.Thaw()
	default:
		if !a.waits() && a.row != nil {
			a.send(sig) // srun would take SIGQUIT as an order to kill
		}
	}
}

func (a *attempt) send(sig syscall.Signal) {
	if err := a.scancel([]string{a.row.id}, "--signal="+strconv.Itoa(int(sig))); err != nil {
		a.console.Say("warning: " + err.Error())
	}
}

func (a *attempt) suspend() {
	a.srun.Freeze()
	a.note("job %d goes on in Slurm, and its output waits for you", a.id)
	a.console.Suspend()
}

func (a *attempt) interrupt() {
	if a.stopping == nil && a.waits() {
		a.interrupted = true
		a.stop(a.cause(syscall.SIGINT), true)
		return
	}
	step, words := a.ladder.Climb(time.Now())
	a.console.Say(words)
	switch step {
	case ladder.Stop:
		a.interrupted = true
		a.stop(a.cause(syscall.SIGINT), false)
	case ladder.Kill:
		a.srun.Signal(syscall.SIGTERM)
	}
}

func (a *attempt) stop(cause *outcome, deadline bool) {
	if deadline && a.kill == nil {
		a.kill = time.After(a.spec.GracePeriod())
	}
	first := a.stopping == nil
	if first || cause.code == 128+int(syscall.SIGINT) {
		a.stopping = cause
	}
	a.srun.Thaw()
	switch {
	case !first:
	case a.terminal && !a.waits() && a.row != nil: // the task has taken the launcher's place
		_ = a.Store.Write(a.id, "stop", nil, false) // the signal follows anyway
		if cause.code == 128+int(syscall.SIGHUP) {
			a.send(syscall.SIGHUP)
		} else {
			a.send(a.spec.StopSignal)
		}
	default:
		a.srun.Signal(syscall.SIGINT)
	}
}

// conclude reads Slurm's state too, since srun's code does not tell a failure
// from a refusal, a time limit or a cancellation.
func (a *attempt) conclude(code int) outcome {
	answered := a.look(0)
	for pause := 20 * time.Millisecond; answered && a.row != nil && !a.row.ended() && pause < 3*time.Second; pause *= 2 {
		if a.row.phase() != "stopping" && pause > 300*time.Millisecond {
			_ = a.scancel([]string{a.row.id}) // srun has died, and nobody would read the output
		}
		time.Sleep(pause)
		answered = a.look(0)
	}
	e := a.evidence(0, a.row)
	switch {
	case answered && a.row == nil && e.result == nil && code != 0 && a.stopping == nil:
		return outcome{state: history.Failed, code: local.ExitRefused, reason: "Slurm refused it; see what srun said", ended: time.Now()}
	case a.row == nil || !a.row.ended():
		e.row = &row{state: "FAILED", node: "?", reason: "NonZeroExitCode", start: a.ladder.Started, end: time.Now()}
		if code == 0 {
			e.row.state = "COMPLETED"
		}
	}
	if a.preempted = e.row.state == "PREEMPTED"; e.row.state == "FAILED" {
		e.row.code = code
	}
	o := e.outcome()
	if a.stopping != nil {
		o.state, o.code, o.reason = a.stopping.state, a.stopping.code, a.stopping.reason
	}
	return o
}
