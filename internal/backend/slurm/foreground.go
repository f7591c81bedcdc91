package slurm

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"syscall"
	"time"

	"gpurun/internal/backend/slurm/node"
	"gpurun/internal/data/state"
	"gpurun/internal/job"
	"gpurun/internal/task/input"
	"gpurun/internal/task/life"
	"gpurun/internal/task/terminal"
	"gpurun/internal/text/display"
	"gpurun/wrap"
)

// Run implements backend.Backend: through srun, or for a sweep through sbatch.
func (d *Desk) Run(spec *job.Spec, console *terminal.Console) (terminal.Result, error) {
	if spec.Sweep != "" {
		return d.runSweep(spec, console)
	}
	r, err := d.prepare(spec, console.Say)
	if err != nil {
		return terminal.Result{}, err
	}
	if r.doom != "" {
		return terminal.Result{Code: job.ExitCancelled}, r.abandon(console.Say)
	}
	console.KeepLog(func() terminal.Log { return d.Store.KeepTerminal(r.id) })
	f := &foreground{request: r, Loop: life.New(job.NewMachine(state.NewKey(r.id, 0), job.Remote, spec), console)}
	r.spec = &f.Spec
	if spec.Retry > 0 || spec.Preemptible {
		f.given = input.Watch(spec.Args)
	}
	f.Do, f.Queued, f.Task = f.obey, f.waits, f
	f.Run(func() { f.Send(job.Offered{}) })
	return f.Result(), nil
}

// foreground is a job whose task is srun, once for each attempt.
//
// srun has a session or a group of its own, so it hears only from us. It passes
// SIGINT on to the node, or gives up waiting. At SIGTERM it kills the job.
type foreground struct {
	*request
	*life.Loop
	given *input.Given
	times times // over all attempts

	srun      *wrap.Task
	began     time.Time
	row       *row // the last that squeue gave
	explained bool
}

func (f *foreground) obey(order job.Order) {
	switch order {
	case job.Prepare:
		go f.Tell(job.Prepared{Try: f.Try}) // after any signal that has come
	case job.Launch:
		if err := f.start(); err != nil {
			f.Send(job.Gone{Outcome: job.Refuse(err)})
		}
	case job.Rejoin:
		// The next attempt is a new job to Slurm.
		f.options = slices.DeleteFunc(f.options, isBegin)
		f.Token, f.Parts, f.conditions = f.Token[:min(len(f.Token), 12)]+"."+strconv.Itoa(f.Spec.Attempts), []part{{}}, nil
		_ = errors.Join(f.save(), f.Store.Remove(f.id, node.ResultName)) // a failure was reported when the job was stored
		f.After(f.Delay.Length, func() { f.Send(job.Offered{}) })
	case job.Leave:
		f.leave()
	}
}

func (f *foreground) leave() {
	o := outcome{f.Outcome, f.times, f.Remarks}
	o.ended = cmp.Or(o.ended, time.Now())
	if o.Cause == job.Shutdown && f.cancelled(0) {
		o.Reason = byCancel
	}
	record := f.record(0, o)
	err := f.Queue.Enter(record)
	if isOpen(f.Store, f.Key) { // with no home it never was
		err = errors.Join(err, f.close())
	}
	if err != nil {
		f.Console.Say("warning: " + err.Error())
	}
	if !f.Spec.Quiet || o.Cause == job.Refused || o.Code == job.ExitGaveUp && o.started.IsZero() {
		f.Console.Say(job.ClosingLine(record))
	}
}

func (f *foreground) start() error {
	mode := []string{"--unbuffered"}
	if f.terminal {
		mode = []string{"--pty"}
	} else if f.Spec.Nodes > 0 {
		mode = node.SpreadOptions()
	}
	args := slices.Concat([]string{"srun", "--quiet", "--disable-status", "--comment=" + f.comment(0)}, mode, f.timeOptions(),
		dependencyOptions(f.conditions), f.options, f.order().Command(f.call(0)))
	path, err := find("srun")
	if err != nil {
		return err
	}
	f.given.Rewind()
	gone := make(chan struct{})
	f.began, f.row, f.explained = time.Now(), nil, false
	// If this process is killed srun gets one SIGINT. At a second it would kill the task before that has saved its work.
	command := wrap.Command{
		Path: path, Args: args, Env: f.environment(), Terminal: f.Console,
		StopSignal: syscall.SIGINT, Grace: time.Second, GraceOnly: true,
	}
	command.Suspended = f.Suspended
	command.Ended = func(result wrap.Result) {
		close(gone)
		f.Post(func() { f.conclude(result.Code) })
	}
	f.srun, err = command.Start()
	if err != nil {
		return err
	}
	if f.sends() {
		go sender{f.client(), f.files(0), f.comment(0), f.Console.Say}.standBy(gone)
	}
	f.After(time.Second, f.explain)
	if f.Spec.MaxWait != job.Unset && f.Spec.Attempts == 1 {
		f.After(f.Spec.Early(time.Now())+max(f.Spec.MaxWait, 2*time.Second), func() { // Slurm needs a moment even for a free GPU
			if f.Phase == job.Running && f.waits() {
				f.Send(job.Stop{Outcome: job.GiveUp("since Slurm had not started it in time")})
			}
		})
	}
	return nil
}

// explain says why the job waits. srun has no way to give up on a dependency
// that has failed, so that is done here.
func (f *foreground) explain() {
	switch waits := f.waits(); {
	case f.Phase == job.Stopping || f.row != nil && f.row.phase() != "waiting":
		return
	case !waits || f.row == nil:
	case f.row.reason == "DependencyNeverSatisfied":
		f.Send(job.Stop{Outcome: job.Cancel(afterFailure)})
		return
	case !f.explained && !f.Spec.Quiet:
		f.Console.Say(fmt.Sprintf("job %d waits as Slurm job %s: %s", f.id, f.row.id,
			display.Text(cmp.Or(f.row.reason, f.row.state))))
		fallthrough
	default:
		f.explained = true
		if len(f.conditions) == 0 {
			return
		}
	}
	f.After(max(pause(f.began), time.Second), f.explain)
}

// findRow asks squeue, and reports whether it has answered.
func (f *foreground) findRow(timeout time.Duration) bool {
	rows, err := client{f.Conf, timeout}.rows()
	if err == nil {
		f.row = f.pick(rows)[0]
	}
	return err == nil
}

// waits says no when in doubt, so that one Ctrl-C never stops running work.
func (f *foreground) waits() bool {
	if f.row != nil && f.row.phase() != "waiting" || !f.findRow(3*time.Second) {
		return false
	}
	if f.row == nil {
		return !f.Store.Has(f.id, node.ResultName) && time.Since(f.began) < timeout
	}
	return f.row.phase() == "waiting"
}

// Ask implements life.Task, as do the four after it.
func (f *foreground) Ask(sig syscall.Signal) {
	f.srun.Thaw()
	if f.terminal && !f.waits() && f.row != nil { // the task has taken gpurun's place there
		_ = f.Store.Write(f.id, node.StopName, nil, false) // the signal follows anyway
		f.Signal(sig)
	} else {
		f.srun.Signal(syscall.SIGINT)
		f.After(2*time.Second, func() {
			if f.Phase == job.Stopping && f.waits() && f.row != nil {
				f.Kill() // srun has missed the signal, and a job that waits has nothing to save
			}
		})
	}
}

// Signal goes by way of Slurm, since srun would take SIGQUIT as an order to kill.
func (f *foreground) Signal(sig syscall.Signal) {
	if f.waits() || f.row == nil {
		return
	}
	if err := f.scancel([]string{f.row.id}, "--signal="+strconv.Itoa(int(sig))); err != nil {
		f.Console.Say("warning: " + err.Error())
	}
}

// Kill lets srun end the job, but not hang. What it leaves, conclude cancels.
func (f *foreground) Kill() {
	f.srun.Signal(syscall.SIGTERM)
	f.After(10*time.Second, f.srun.Kill)
}

func (f *foreground) Freeze() { f.srun.Freeze() }
func (f *foreground) Thaw()   { f.srun.Thaw() }

// conclude reads Slurm's state too, since srun's code does not tell a failure
// from a refusal, a time limit or a cancellation.
func (f *foreground) conclude(code int) {
	answered := f.findRow(0)
	for rest := 20 * time.Millisecond; answered && f.row != nil && !f.row.ended() && rest < 3*time.Second; rest *= 2 {
		if f.row.phase() != "stopping" && rest > 300*time.Millisecond {
			_ = f.scancel([]string{f.row.id}) // srun has died, and nobody would read the output
		}
		time.Sleep(rest)
		answered = f.findRow(0)
	}
	e, stopped := f.evidence(0, f.row), f.Phase == job.Stopping
	if code == 128+int(syscall.SIGKILL) && stopped && !answered && (f.row == nil || f.scancel([]string{f.row.id}) != nil) {
		f.Console.Say("warning: srun had to be killed and Slurm does not answer, so the job may run on; look for it " +
			"with squeue --me")
	}
	if answered && f.row == nil && e.result == nil && code != 0 && !stopped {
		f.Send(job.Gone{Outcome: job.Refuse(errors.New("Slurm refused it; see what srun said"))}) //nolint:staticcheck // a name
		return
	}
	if f.row == nil || !f.row.ended() {
		e.row = &row{state: "FAILED", node: "?", reason: "NonZeroExitCode", start: f.began, end: time.Now()}
		if code == 0 {
			e.row.state = "COMPLETED"
		}
	}
	if f.Spec.Nodes > 0 && e.result != nil && e.result.Cause == node.Exited {
		code = e.result.Code // not that of a node which was stopped as it started
	}
	if e.row.state == "FAILED" {
		e.row.code = code
	}
	o := e.outcome()
	f.times.ended = o.ended
	if !o.started.IsZero() {
		f.times.started, f.times.attempts = cmp.Or(f.times.started, o.started), f.Spec.Attempts
	}
	switch {
	case stopped:
		o.Outcome = job.Outcome{}
	case e.row.state == "PREEMPTED" && f.Spec.Preemptible && !e.cancelled:
		o.Cause = job.Preempted
	case o.started.IsZero() && o.Cause == job.Exited && o.Code != 0:
		o.Cause = job.Refused
	}
	for _, remark := range o.remarks {
		f.Send(job.Remark{Words: remark})
	}
	o.Spent = f.given.Spent()
	f.Send(job.Gone{Outcome: o.Outcome, Stopped: stopped})
}
