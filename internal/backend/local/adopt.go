package local

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/data/history"
	"gpurun/internal/data/state"
	"gpurun/internal/job"
	"gpurun/internal/pool/queue"
	"gpurun/internal/pool/record"
	"gpurun/internal/sys/proc"
	"gpurun/internal/task/terminal"
	"gpurun/internal/text/display"
	"gpurun/internal/user/private"
	"gpurun/wrap"
)

// Whoever takes the lock of a job that has no keeper adopts it: the job's Machine is
// told what the record says, and decides what follows.

// An intent is why a job is adopted.
type intent int

const (
	toTend intent = iota + 1 // to pause, resume or amend a task that lives on
	toRestore
	toCancel
	toSupersede // a rerun has taken its place
)

// An adoption is the work of a new keeper.
type adoption struct {
	finding
	commission
	queue *queue.Queue
	store *private.Store
	child *child
}

func (c *child) adopt(order commission) error {
	q, err := openQueue(c.console)
	if err != nil {
		return err
	}
	id, run := order.Adopt.Split()
	r, err := openRecord(q, os.Geteuid(), id)
	if err == nil {
		err = r.Lock(run)
	}
	if errors.Is(err, fs.ErrNotExist) || err == nil && r.Removed() {
		return record.ErrKept // it has been closed or replanted since it was found
	}
	if err != nil {
		return err
	}
	a := &adoption{examine(r, run), order, q, storeOf(r, private.Open(q.Paths.Live)), c}
	if err := a.overrule(); err != nil {
		return err
	}
	switch {
	case a.kind() == job.Sweep && (r.AnyKept() || anySurvive(r)):
		if order.Intent == toTend {
			return fmt.Errorf("the gpurun process of sweep %d is gone; when its runs have ended, bring it back with "+
				"gpurun --restore", id)
		}
		c.answer(id, "") // it ends after its runs
		return nil
	case len(a.survivors()) > 0:
		return a.tend()
	case a.Stage == job.Started && a.Task.Stage != record.Gone && q.Alive(a.key()):
		return fmt.Errorf("what is left of job %s cannot be seen from here, or is a server such as tmux; end it by "+
			"hand, or use --release", a.key())
	}
	return a.conclude()
}

// overrule writes down first what has been decided about the job from outside.
func (a *adoption) overrule() error {
	if a.Stage == job.Over || a.Outcome.Cause.Final() {
		return nil
	}
	last := lastLine(a.queue, a.key(), a.record.Spec)
	switch {
	case a.Intent == toTend:
		return nil
	case final(last) && (a.kind() != job.Sweep || last.State == history.Cancelled): // it can only keep the job from running
		a.Outcome, a.InHistory = job.Cancel(last.Reason), true
	case a.Intent == toCancel:
		a.Outcome = job.Cancel(a.Reason)
	case a.Intent == toRestore && isCall(a.record.Spec) && a.Task.Stage != record.Gone:
		a.Outcome = job.Cancel("with its caller, " + job.AfterCrash)
	case a.Intent == toSupersede:
		a.Stage, a.Outcome = job.Over, job.Outcome{Cause: job.Lost, Reason: job.AfterCrash}
	default:
		return nil
	}
	if err := a.record.WriteLife(a.run, a.Life); err != nil {
		return err
	}
	return a.record.Sync()
}

// isCall picks a job of Python's Executor, whose result only its caller could collect.
func isCall(spec *job.Spec) bool {
	return slices.ContainsFunc(spec.Args, func(arg string) bool { return strings.HasSuffix(arg, "/gpurun/_worker.py") })
}

// storedSpec is the job's or the run's whole spec, from its user's home.
func (a *adoption) storedSpec() (*job.Spec, error) {
	if a.run > 0 {
		spec := runSpecs(a.record, a.store)(a.run)
		if spec == a.record.Spec {
			return nil, errors.New("the spec of its sweep cannot be read")
		}
		spec.Quiet, spec.Notify = true, false
		return spec, nil
	}
	spec, err := a.store.Spec(a.record.ID())
	if err == nil && spec.Submitted != a.record.Spec.Submitted {
		return nil, errors.New("its spec has been replaced by another job's")
	}
	return spec, err
}

// tend keeps a job whose task has outlived both its keeper and its supervisor.
func (a *adoption) tend() error {
	var spec *job.Spec
	if a.record.Spec.Detached && !a.Outcome.Cause.Final() && !a.ByRoot { // who cannot give a task its user's groups
		stored, err := a.storedSpec()
		if err != nil {
			return err
		}
		spec = stored
		unix.Umask(spec.Umask)
	}
	k := a.newKeeper(a.queue, spec, a.child.console, a.store)
	k.log = new(taskLog)
	k.log.do(func() { _ = k.log.open(k.home, "") }) // it is kept all the same
	a.queue.Acquaint()
	k.joined = func(*state.Job) error {
		a.child.said.direct(k.log)
		a.child.answer(a.record.ID(), "")
		return nil
	}
	k.inherit(a.finding, a.entry(), nil, nil)
	return nil
}

// entry is the job's entry as the record has it, for a state that has lost it.
func (a *adoption) entry() *state.Job {
	entry := *a.record.Entry
	entry.Key, entry.At, entry.Phase, entry.Since, entry.Ran = a.key(), a.At, state.Running, queue.Now(), a.Counted
	entry.Task = &state.Task{Started: a.Began.UnixMilli(), Namespace: proc.PIDNamespace()}
	if s, err := a.queue.Peek(); err == nil {
		entry.GPUs = keys(slices.DeleteFunc(slices.Clone(a.queue.Local(s)), func(g *state.GPU) bool {
			return !slices.Contains(a.GPUs, g.Name())
		}))
	}
	return &entry
}

// conclude is for a job of which no process is left.
func (a *adoption) conclude() error {
	id := a.record.ID()
	if ended, known := a.verdict(); known {
		return a.finish(ended)
	}
	if a.Intent != toRestore {
		return fmt.Errorf("job %s was cut off; bring it back with gpurun --restore", a.key())
	}
	spec, err := a.storedSpec()
	if err != nil {
		return err
	}
	m := a.conclusion(spec, spec.Preemptible || a.store.Has(id, stopName+resumableSuffix))
	// Anybody could put an old record back in its place, so the home must agree that the job has not ended.
	if !a.store.Unfinished(id) && m.Phase != job.Ended {
		m.Phase, m.Outcome = job.Ended, job.Outcome{Cause: job.Lost, Reason: job.AfterCrash}
	}
	if m.Phase == job.Ended {
		return a.finish(a.concluded(&m))
	}
	return a.requeue(m)
}

func (a *adoption) finish(ended finding) error {
	line := ended.line(a.record.Spec)
	if err := ended.close(a.queue, a.store); err != nil {
		return err
	}
	ended.drop(a.queue)
	var words string
	switch id := a.record.ID(); {
	case line.State == history.Lost:
		words = fmt.Sprintf("job %d was running, and is lost; start it over with gpurun --rerun %[1]d", id)
	case isCall(a.record.Spec) && line.State == history.Cancelled:
		words = fmt.Sprintf("job %d is dropped, since the Python program that was to collect its result is gone", id)
	case line.State == history.Cancelled:
		words = fmt.Sprintf("job %d had been cancelled", id)
	case a.kind() == job.Sweep:
		words = fmt.Sprintf("job %d had no runs left", id)
	default:
		words = fmt.Sprintf("job %d had ended, and is not run again; see gpurun --history %[1]d", id)
	}
	a.child.answer(a.record.ID(), words)
	return nil
}

// requeue keeps a job that is to run again, under its old id.
func (a *adoption) requeue(m job.Machine) error {
	id, spec := a.record.ID(), &m.Spec
	spec.ID, spec.From, spec.Borrow, spec.MaxWait = id, "", "", job.Unset
	if spec.Attempts > 0 {
		spec.After, spec.AfterAny = nil, nil // they are behind it
	}
	k := newKeeper(a.queue, m, a.child.console, a.store)
	k.record, a.queue.AwaitsDriver = a.record, true
	words := fmt.Sprintf("job %d is queued again", id)
	plan, err := spec.Plan()
	switch {
	case err != nil:
		return err
	case plan != nil:
		if err := closeRuns(a.queue, a.record, a.store, false); err != nil {
			a.queue.Warn(err.Error())
		}
		k.sweep = newSweeper(k, plan)
		words += ", with the " + display.Count(len(k.sweep.todo), "run") + " that had not finished"
	case spec.Retried > a.Retried:
		words += fmt.Sprintf(", for retry %d of %d", spec.Retried, spec.Retry)
	case a.Stage != job.Queued && !a.neverLaunched():
		words += ", to resume"
	}
	return a.child.keep(k, words)
}

// newKeeper is for a job whose task is under way. Without its spec it cannot start another.
func (f finding) newKeeper(q *queue.Queue, spec *job.Spec, console *terminal.Console, store *private.Store) *keeper {
	partial := spec == nil
	if partial {
		spec = new(*f.record.Spec)
		spec.Notify, spec.Quiet = false, spec.Quiet || f.run > 0
	}
	k := newKeeper(q, job.NewMachine(f.key(), f.kind(), spec), console, store)
	k.record, k.partial, k.inHistory = f.record, partial, f.InHistory
	k.home.id, k.home.run = f.record.ID(), f.run
	return k
}

// inherit keeps such a job to its end. The task is this process's own if it was its
// supervisor, and may have ended already, with this report.
func (k *keeper) inherit(f finding, entry *state.Job, own *supervision, ended *report) {
	k.Run(func() {
		member := k.queue.Adopt(entry, k.serve)
		k.Key, k.Spec.Priority = member.Job.Key, member.Job.Priority
		if k.joined != nil {
			_ = k.joined(member.Job) // which refuses nothing here
		}
		k.member, k.Wake, k.Attend = member, member.Wake(), member.Attend
		k.home.furnishQuietly()
		a := k.newAttempt()
		k.attempt, k.Task, k.Spec.Attempts = a, a, f.Attempts
		switch {
		case ended != nil:
			a.report = ended // so that no order goes to the task
		case own != nil:
			a.supervise(own)
		default:
			a.adoptTask(f, nil)
		}
		event := job.KeeperLost{Standing: f.Standing, TaskLives: true, Resumable: k.Spec.Preemptible}
		if unrecorded := time.Since(f.Written); f.Pauses == 0 && unrecorded > 0 {
			event.Ran, event.Counted = event.Ran+unrecorded, event.Counted+unrecorded
		}
		k.Send(event)
		a.started(f.Task.PID)
		if ended != nil {
			a.report = nil
			a.end(ended)
		}
	})
}

// adoptTask supervises what a killed supervisor has left.
func (a *attempt) adoptTask(f finding, exited *wrap.Result) {
	belongs := f.belongs()
	plain := a.Kind == job.Plain // Belongs is called outside the loop, which alone may read the Machine
	orphan := wrap.Orphan{Exited: exited, Signalled: f.Task.Signalled, Belongs: func(pid int) bool {
		p, err := proc.Read(pid)
		return err == nil && (belongs(p) || plain && isInherited(p))
	}}
	if f.Task.Namespace == proc.PIDNamespace() {
		orphan.PID, orphan.Start = f.Task.PID, f.Task.PIDStart
	}
	if left := f.survivors(); orphan.PID == 0 && len(left) > 0 && left[0].Session == left[0].PID {
		orphan.PID, orphan.Start = left[0].PID, left[0].Start // it was killed before it could write the pid down
	}
	s := newSupervision(a.terms(), a.Console, a.home, a.record)
	s.facts.PID, s.facts.PIDStart, s.facts.Session = orphan.PID, orphan.Start, f.Task.Session
	// What is on record of its command was good only for the keeper that saw its supervisor die.
	s.write(func(t *record.Task) { t.Signalled = f.Task.Signalled })
	a.signalledBefore = f.Task.Signalled
	a.adopt(s, orphan)
	a.supervise(s)
}

// isInherited picks what a killed supervisor has left to its keeper, whose own helpers stay in its session.
func isInherited(p proc.Process) bool {
	session, _ := unix.Getsid(0)
	return p.Parent == os.Getpid() && p.Session != session && p.Session != 0 && !isSupervisor(p)
}

// replaceSupervisor has the keeper do the work of a supervisor that has been killed.
func (a *attempt) replaceSupervisor() {
	a.log.supervisor.Store(nil)
	if a.output != nil {
		a.log.drain(a.output)
		a.output = nil
	}
	if !a.underWay() {
		return
	}
	f := examine(a.record, a.home.run)
	switch {
	case f.Task.Stage == record.NoTask:
		a.end(refusal(a.Spec.Args[0], a.taskDir(), errSupervisorDied))
	case f.Task.Stage == record.Gone:
		a.end(&report{Result: resultOf(f.Task)})
	case f.Task.Stage == record.Exited:
		a.adoptTask(f, new(resultOf(f.Task)))
	case f.Task.PID == 0:
		a.adoptUnnamed(f)
	default:
		a.adoptTask(f, nil)
	}
	if a.Phase == job.Stopping {
		a.Ask(a.askedWith) // the stop has died with the supervisor
	}
}
