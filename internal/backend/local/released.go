package local

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"gpurun/internal/data/history"
	"gpurun/internal/data/state"
	"gpurun/internal/job"
	"gpurun/internal/pool/queue"
	"gpurun/internal/pool/record"
	"gpurun/internal/sys/proc"
	"gpurun/internal/sys/wire"
	"gpurun/internal/user/private"
)

// The releases that wrote specs of versions 1 and 2 kept no record. They left marks:
//
//	pending/ID            the job has not ended; with mode bit 0100, its task has started
//	pending/ID.cancelled  it was cancelled, and its line is not yet in the history
//	ID/started            its task has started
//	ID/ended.K            a run has ended
//	ID/task.json[.K]      a task's processes and running time
//	KEY-UID-TIME.started  in the pool, for a mark that the home would not take; also .ended
//
// This file alone reads them. It makes a record of them once the job has no keeper.

// releasedLock is held by those releases while they decide whether a job runs again.
const releasedLock = "restore"

// importReleased imports the jobs that are not among the listed.
func importReleased(store *private.Store, q *queue.Queue, listed map[int64]bool) {
	entries, _ := os.ReadDir(store.ReleasedMarks()) // most users have none
	for _, entry := range entries {
		id, err := strconv.ParseInt(strings.TrimSuffix(entry.Name(), ".cancelled"), 10, 64)
		if err == nil && !listed[id] {
			importJob(store, q, id)
		}
	}
}

// A marked job is one that a release has left.
type marked struct {
	store *private.Store
	queue *queue.Queue
	id    int64
	spec  *job.Spec
}

// importJob leaves the marks as they are if anything fails, so that nothing is lost.
func importJob(store *private.Store, q *queue.Queue, id int64) {
	m := &marked{store: store, queue: q, id: id}
	if !m.pending() && !m.cancelled() {
		return
	}
	unlock, err := store.Lock(releasedLock)
	if err != nil {
		return
	}
	defer unlock()
	if m.kept() || !m.pending() && !m.cancelled() { // in this order, since a keeper clears the mark before it exits
		return
	}
	if _, err := store.Read(id, private.SpecName); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return
	}
	m.spec, err = store.Spec(id)
	if err == nil && !hasRecord(q, id) {
		err = m.write()
	}
	if err != nil && m.spec != nil {
		q.Warn(fmt.Sprintf("job %d, which an earlier gpurun has stored, cannot be taken over: %v", id, err))
		return
	}
	if store.SetUnfinished(id, true) == nil { // with no spec it then shows as one that has no record
		_ = errors.Join(os.Remove(m.mark("")), os.Remove(m.mark(".cancelled"))) // it has only one
	}
}

func (m *marked) mark(suffix string) string {
	return filepath.Join(m.store.ReleasedMarks(), strconv.FormatInt(m.id, 10)+suffix)
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func (m *marked) pending() bool   { return exists(m.mark("")) }
func (m *marked) cancelled() bool { return exists(m.mark(".cancelled")) }

// kept finds a live keeper by its doorbell, or by its log if the queue's files are lost.
func (m *marked) kept() bool {
	dir, _ := filepath.EvalSymlinks(m.store.Dir(m.id)) // no keeper has a log in one that is gone
	return m.queue.Answers(state.NewKey(m.id, 0)) || slices.ContainsFunc(proc.All(), func(p proc.Process) bool {
		return p.Name == keeperName && dir != "" && filepath.Dir(proc.Link(p.PID, "fd/2")) == dir
	})
}

func (m *marked) witnessed(run int64, what string) bool {
	name := fmt.Sprintf("%s-%d-%d.%s", state.NewKey(m.id, run), os.Geteuid(), m.spec.Submitted, what)
	return exists(filepath.Join(m.queue.Paths.Lasting, name)) || exists(filepath.Join(m.queue.Paths.Live, name))
}

// write makes the record whole, or not at all.
func (m *marked) write() error {
	plan, err := m.spec.Plan()
	root, rootErr := m.store.Root()
	dir, dirErr := m.queue.Lasting()
	if err := cmp.Or(err, rootErr, dirErr); err != nil {
		return err
	}
	var runs []int64
	if plan != nil {
		runs = m.spec.RunList(int64(plan.Len()))
	}
	// Until its slot is written the job counts as lost, so a crash here repeats nothing.
	unknown := record.Life{Standing: job.Standing{
		Stage: job.Over, Outcome: job.Outcome{Cause: job.Lost, Reason: job.AfterCrash},
	}}
	header := headerOf(entryOf(state.NewKey(m.id, 0), m.spec), *m.spec, root)
	r, err := record.Draft{Header: header, Life: unknown, LastRun: slices.Max(append(slices.Clip(runs), 0))}.Create(dir)
	if err != nil {
		return err
	}
	defer r.Close()
	lines := m.queue.EndedRuns(m.id)
	for _, run := range runs {
		if slot, begun := m.runSlot(run, lines[run]); begun {
			err = cmp.Or(err, r.WriteLife(run, slot.Life), r.WriteTask(run, slot.Task))
		}
	}
	slot := m.jobSlot(plan != nil)
	if err == nil {
		err = cmp.Or(r.WriteTask(0, slot.Task), r.WriteLife(0, slot.Life), syncNewRecord(m.queue, r))
	}
	if err != nil {
		r.Remove(dir)
	}
	return err
}

func (m *marked) jobSlot(isSweep bool) record.Slot {
	spec := m.spec
	slot := record.Slot{Life: record.Life{Written: time.Now()}}
	slot.Attempts, slot.Retried, slot.Limit, slot.Ran = spec.Attempts, spec.Retried, spec.Limit, spec.Ran
	if spec.PausedByUser {
		slot.Pauses = job.ByUser
	}
	info, err := os.Lstat(m.mark(""))
	if !isSweep && (m.store.Has(m.id, "started") || err == nil && info.Mode()&0o100 != 0 || m.witnessed(0, "started")) {
		m.start(&slot, 0)
	}
	switch last := lastLine(m.queue, state.NewKey(m.id, 0), spec); {
	case final(last):
		slot.Stage, slot.Outcome, slot.InHistory = job.Over, outcomeOf(last), true
	case m.cancelled():
		slot.Outcome = job.Cancel("before a crash or a reboot")
	case m.witnessed(0, "ended"):
		slot.Stage, slot.Outcome = job.Over, endUnknown
	}
	return slot
}

var endUnknown = job.Outcome{Cause: job.Lost, Reason: "it has ended, but its result was not recorded"}

// runSlot takes a run that has left a log and no trace for ended, even if the history has lost its line.
func (m *marked) runSlot(run int64, last history.Line) (slot record.Slot, begun bool) {
	slot.Written, slot.Limit = time.Now(), m.spec.Limit
	logged, traced := exists(m.store.LogPath(m.id, run)), m.store.Has(m.id, private.RunFile(traceName, run))
	switch {
	case final(last):
		slot.Stage, slot.Outcome, slot.InHistory = job.Over, outcomeOf(last), true
	case m.store.Has(m.id, private.RunFile("ended", run)), logged && last.State == "" && !traced, logged &&
		m.witnessed(run, "ended"):
		slot.Stage, slot.Outcome = job.Over, endUnknown
	case logged:
		m.start(&slot, run)
	default:
		return slot, false
	}
	return slot, true
}

func outcomeOf(line history.Line) job.Outcome {
	causes := map[string]job.Cause{history.Cancelled: job.Cancelled, history.TimedOut: job.TimedOut}
	o := job.Outcome{Cause: causes[line.State], Reason: line.Reason}
	if line.State != history.Succeeded {
		o.Code = max(*cmp.Or(line.ExitCode, new(1)), 1)
	}
	return o
}

const traceName = "task.json"

type trace struct {
	Boot    string
	Job     *state.Job // with its GPUs by name
	unknown wire.Unknown
}

func (t *trace) Fields(c *wire.Codec) *wire.Unknown {
	wire.String(c, "boot", &t.Boot)
	wire.Nested(c, "job", &t.Job)
	return &t.unknown
}

// start adds an attempt that was under way.
func (m *marked) start(slot *record.Slot, run int64) {
	slot.Stage = job.Started
	slot.Attempts++
	name, t := private.RunFile(traceName, run), new(trace)
	data, err := m.store.Read(m.id, name)
	if err != nil || wire.Unmarshal(string(data), t) != nil || t.Job == nil || t.Job.Task == nil {
		return
	}
	task := t.Job.Task
	slot.At, slot.GPUs, slot.Began = t.Job.At, t.Job.GPUs, time.UnixMilli(task.Started)
	slot.Ran, slot.Counted = max(t.Job.Ran, slot.Ran), max(t.Job.Ran-slot.Ran, 0)
	if info, err := os.Stat(filepath.Join(m.store.Dir(m.id), name)); err == nil {
		slot.Written = info.ModTime()
	}
	slot.Task = record.Task{
		Attempt: slot.Attempts, Stage: record.Running,
		Namespace: task.Namespace, PID: task.PID, PIDStart: task.PIDStart, Session: task.Session,
	}
	if t.Boot == proc.BootID() {
		slot.Task.Boot = record.ThisBoot()
	}
}
