package local

import (
	"cmp"
	"os"
	"slices"
	"time"

	"gpurun/internal/data/history"
	"gpurun/internal/data/state"
	"gpurun/internal/job"
	"gpurun/internal/pool/queue"
	"gpurun/internal/pool/record"
	"gpurun/internal/sys/proc"
	"gpurun/internal/user/private"
)

// A finding is what a job's record says of the job, or of one of its runs.
type finding struct {
	record.Slot
	record *record.Record
	run    int64
}

// examine is the one answer to "has this job started, or ended, and how?".
func examine(r *record.Record, run int64) finding {
	return finding{Slot: r.Slot(run), record: r, run: run}
}

func (f finding) key() state.Key { return state.NewKey(f.record.ID(), f.run) }

func (f finding) kind() job.Kind {
	switch {
	case f.run > 0:
		return job.Run
	case f.record.LastRun > 0:
		return job.Sweep
	}
	return job.Plain
}

// event tells a Machine of the finding, as if nothing were left of the task.
func (f finding) event(resumable bool) job.KeeperLost {
	// A sweep goes on where it left off, and has each run that was cut short again.
	e := job.KeeperLost{Standing: f.Standing, Resumable: resumable || f.kind() != job.Plain}
	if f.neverLaunched() {
		e.Stage, e.Attempts = job.Queued, e.Attempts-1
		if e.Attempts == 0 {
			e.Began = time.Time{}
		}
	}
	if f.Task.Stage == record.Gone {
		e.Gone = new(job.Exit(resultOf(f.Task)).Event())
	}
	if f.kind() == job.Sweep && f.Stage != job.Over && !f.Outcome.Cause.Final() {
		if todo, tally := runsOf(f.record); len(todo) == 0 {
			e.Stage, e.Outcome = job.Over, job.Tallied(tally.Total, tally.Succeeded, tally.Cancelled)
		}
	}
	return e
}

// neverLaunched reports whether the keeper was killed before a supervisor took up the attempt.
// That writes its part first, but a power cut may have undone it.
func (f finding) neverLaunched() bool {
	supervised := f.record.Spec.Detached && f.kind() != job.Sweep
	return supervised && f.Stage == job.Started && f.Outcome.Cause == job.Exited &&
		f.Task.Stage == record.NoTask && f.Boot == record.ThisBoot()
}

// conclusion is where a job that has no keeper and no task stands: it has ended, or it waits to run.
func (f finding) conclusion(spec *job.Spec, resumable bool) job.Machine {
	m, _ := job.NewMachine(f.key(), f.kind(), spec).Step(time.Now(), f.event(resumable))
	return m
}

// verdict is how the job has ended, if that takes no decision of its user's.
// Only --restore calls a detached job lost. The job must have no keeper, or be Over.
func (f finding) verdict() (ended finding, known bool) {
	if f.Stage == job.Over {
		return f, true
	}
	m := f.conclusion(f.record.Spec, true)
	if m.Phase != job.Ended || len(f.survivors()) > 0 {
		return f, false
	}
	return f.concluded(&m), true
}

func (f finding) concluded(m *job.Machine) finding {
	if f.Stage == job.Started && f.Task.Ended.After(f.Written) && f.Pauses == 0 {
		m.Spec.Ran += f.Task.Ended.Sub(f.Written)
	}
	f.Standing = m.Standing(time.Now())
	if f.Began.IsZero() {
		f.Written = time.Now()
	}
	return f
}

// runsOf lists the runs of a sweep that are still to be run, and counts them all.
func runsOf(r *record.Record) (todo []int64, tally state.Sweep) {
	ended := map[int64]job.Outcome{}
	for run, slot := range r.Runs() {
		if f, known := (finding{slot, r, run}).verdictUnlessKept(); known {
			ended[run] = f.Outcome
		}
	}
	for _, run := range r.Spec.RunList(r.LastRun) {
		tally.Total++
		if outcome, over := ended[run]; over {
			tally.Count(outcome.State() == history.Succeeded, outcome.State() == history.Cancelled)
		} else {
			todo = append(todo, run)
		}
	}
	if r.Spec.GivesUp(tally.Failed - tally.Cancelled) {
		todo = slices.DeleteFunc(todo, func(run int64) bool { return r.Slot(run).Attempts == 0 })
	}
	tally.Left = int64(len(todo))
	return todo, tally
}

func (f finding) verdictUnlessKept() (ended finding, known bool) {
	if f.Stage != job.Over && f.record.Kept(f.run) {
		return f, false
	}
	return f.verdict()
}

// belongs picks the task's processes.
func (f finding) belongs() func(proc.Process) bool {
	t := f.Task
	entry := &state.Job{Key: f.key(), At: f.At}
	entry.Task = &state.Task{PID: t.PID, PIDStart: t.PIDStart, Session: t.Session}
	visible := t.Boot == record.ThisBoot() && t.Namespace == proc.PIDNamespace()
	return queue.Locate().Belongs(entry, visible)
}

// survivors lists what is left of a task that nobody has seen to its end, oldest first.
func (f finding) survivors() []proc.Process {
	otherBoot := f.Task.Stage != record.NoTask && f.Task.Boot != record.ThisBoot()
	if f.Stage != job.Started || f.kind() == job.Sweep || f.Task.Stage == record.Gone || otherBoot {
		return nil
	}
	belongs := f.belongs()
	left := slices.DeleteFunc(proc.All(), func(p proc.Process) bool { return p.Dying() || p.PID == os.Getpid() || !belongs(p) })
	slices.SortStableFunc(left, func(a, b proc.Process) int { return cmp.Compare(a.Start, b.Start) })
	return left
}

// line is the history's line for a job that is Over. spec is the run's own, or else its sweep's.
func (f finding) line(spec *job.Spec) history.Line {
	entry, o := *f.record.Entry, f.Outcome
	entry.Key = f.key()
	if spec != f.record.Spec {
		entry.Info = spec.Info().Pack()
	}
	line := queue.LineOf(new(state.State), &entry, o.State(), o.Reason)
	line.Started, line.Ended, line.CauseClass = f.Began, f.Written, o.Class
	if f.Task.Ended.After(line.Ended) {
		line.Ended = f.Task.Ended
	}
	if o.Cause != job.Lost {
		line.ExitCode = &o.Code
	}
	if f.kind() == job.Sweep {
		_, tally := runsOf(f.record)
		line.Runs, line.RunsFailed = tally.Total, tally.Failed-tally.Cancelled
		return spec.Public(line)
	}
	line.Attempts, line.Ran, line.GPUs, line.PID = f.Attempts, f.Ran, f.GPUs, f.Task.PID
	if f.PeakMiB > 0 {
		line.PeakMiB = &f.PeakMiB
	}
	return spec.Public(line)
}

// Verdict is how one of the user's jobs has ended, going by its record. That knows
// what the history does not, while the disk is full or the job's keeper is dead.
func Verdict(q *queue.Queue, key state.Key) (history.Line, bool) {
	id, run := key.Split()
	r, err := openRecord(q, os.Geteuid(), id)
	if err != nil {
		return history.Line{}, false
	}
	defer r.Close()
	if run > r.LastRun {
		return history.Line{}, false
	}
	found := examine(r, run)
	f, known := found.verdictUnlessKept()
	if !known && (found.Task.Stage == record.Gone || found.kind() == job.Sweep) {
		// Nothing follows a success, and whoever has the lock may only be writing it down.
		f, known = found.verdict()
		known = known && f.Outcome.Succeeded()
	}
	if !known || found.Written.IsZero() { // a run that its sweep never came to has no verdict
		return history.Line{}, false
	}
	return f.delivered().line(r.Spec), true
}

func openRecord(q *queue.Queue, uid int, id int64) (*record.Record, error) {
	dir, err := q.Lasting()
	if err != nil {
		return nil, err
	}
	return record.Open(dir, uid, id)
}

// storeOf is where the job's own files are. That need not be where this process would put them.
func storeOf(r *record.Record, own *private.Store) *private.Store {
	if r.Home == "" {
		return own
	}
	return private.At(r.Home)
}
