package local

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"gpurun/internal/job"
	"gpurun/internal/pool/history"
	"gpurun/internal/pool/queue"
	"gpurun/internal/pool/sched"
	"gpurun/internal/pool/state"
	"gpurun/internal/sys/proc"
	"gpurun/internal/user/private"
)

// unlisted lists the user's detached jobs that have not ended and are not in the state.
func unlisted(store *private.Store, s *state.State) []int64 {
	live := make(map[int64]bool, len(s.Jobs))
	for _, j := range s.Jobs {
		if id, _ := j.Key.Split(); j.UID == os.Geteuid() {
			live[id] = true
		}
	}
	return slices.DeleteFunc(store.PendingIDs(), func(id int64) bool { return live[id] })
}

// Stranded lists those of them that have no process, as a crash or a reboot leaves them.
func Stranded(store *private.Store, q *queue.Queue, s *state.State) []int64 {
	ids := slices.DeleteFunc(unlisted(store, s), func(id int64) bool { return q.Alive(state.NewKey(id, 0)) })
	if len(ids) == 0 {
		return nil
	}
	// In this order, since a keeper marks the end before it exits.
	kept := keptDirectories()
	return slices.DeleteFunc(ids, func(id int64) bool {
		return kept[realDir(store, id)] || slices.ContainsFunc(traces(store, id), func(t *trace) bool { return len(orphans(t)) > 0 }) ||
			!store.Pending(id) || hasEnded(store, q, id)
	})
}

func realDir(store *private.Store, id int64) string {
	dir, _ := filepath.EvalSymlinks(store.Dir(id)) // no keeper has a log in one that is gone
	return dir
}

// keptDirectories finds the live keepers by their logs, which holds even when all the queue's files are lost.
func keptDirectories() map[string]bool {
	kept := map[string]bool{}
	for _, p := range proc.All() {
		if p.Name == detachedName {
			if log := proc.Link(p.PID, "fd/2"); log != "" {
				kept[filepath.Dir(log)] = true
			}
		}
	}
	return kept
}

// traces lists those of a job and of its runs.
func traces(store *private.Store, id int64) (all []*trace) {
	for name := range names(store.Dir(id)) {
		if suffix, isTrace := strings.CutPrefix(name, traceName); isTrace {
			if t := loadTrace(store, state.Key(strconv.FormatInt(id, 10)+suffix)); t != nil {
				all = append(all, t)
			}
		}
	}
	return all
}

// lastRecord is the job's latest line in the history, and not that of another with its id.
func lastRecord(q *queue.Queue, key state.Key, spec *job.Spec) (history.Record, bool) {
	id, run := key.Split()
	records, _ := q.History(history.Filter{ID: id, UID: new(os.Geteuid()), Last: 1, Keep: func(r history.Record) bool {
		return r.Run == run && r.Submitted.UnixMilli() == spec.Submitted
	}})
	if len(records) == 0 {
		return history.Record{}, false
	}
	return records[0], true
}

// hasEnded looks for the end of a job whose home did not take the mark, and tries that again.
func hasEnded(store *private.Store, q *queue.Queue, id int64) bool {
	spec, err := store.Spec(id)
	if err != nil {
		return false // restoring it will say what is wrong
	}
	key := state.NewKey(id, 0)
	witness := witnessName(key, spec.Submitted, endedName)
	if record, found := lastRecord(q, key, spec); (!found || record.State == history.Lost) && !q.Witnessed(witness) {
		return false
	}
	if store.SetPending(id, false) == nil {
		q.Dismiss(witness)
	}
	return true
}

// Restore queues each stranded job again, or records it as lost, and tells which.
func (b *Backend) Restore(tell func(words string, err error), say func(string)) error {
	unlock, err := b.Store.Lock(restoreLock)
	if err != nil {
		return err
	}
	defer unlock()
	s, err := b.Queue.Insist(nil)
	if err != nil {
		return err
	}
	kept := keptDirectories()
	for _, id := range b.Store.SealedIDs() {
		if key := state.NewKey(id, 0); s.Job(key) == nil && !kept[realDir(b.Store, id)] {
			tell(fmt.Sprintf("job %d had been cancelled", id), b.abandon(key, job.Cancel("before a crash or a reboot")))
		}
	}
	var entries []*state.Job
	for _, id := range Stranded(b.Store, b.Queue, s) {
		entry := &state.Job{Key: state.NewKey(id, 0), Progress: state.Progress{AtFront: b.Store.Has(id, startedName)}}
		if spec, err := b.Store.Spec(id); err == nil {
			entry.Need = spec.Need
		}
		entries = append(entries, entry)
	}
	if len(entries) == 0 {
		tell("there is nothing to restore", nil)
	}
	for _, entry := range sched.Reorder(entries) {
		words, err := b.restore(entry.Key, say)
		if err != nil {
			err = fmt.Errorf("job %s is not restored: %w; try again, or drop it with gpurun --cancel %[1]s", entry.Key, err)
		}
		tell(words, err)
	}
	return nil
}

func (b *Backend) restore(key state.Key, say func(string)) (string, error) {
	id, _ := key.Split()
	spec, err := b.Store.Spec(id)
	if err != nil {
		return "", err
	}
	plan, err := spec.Plan()
	if err != nil {
		return "", err
	}
	spec.ID, spec.From, spec.Borrow, spec.MaxWait = id, "", "", job.Unset
	words, witness := fmt.Sprintf("job %d is queued again", id), witnessName(key, spec.Submitted, startedName)
	started := b.Store.Has(id, startedName) || b.Store.Begun(id) || b.Queue.Witnessed(witness)
	lost := job.Outcome{Cause: job.Lost, Reason: afterCrash, Resumable: !started || spec.Preemptible || b.Store.Has(id, stopName+resumableSuffix)}
	switch verdict := job.Next(lost, spec); {
	case plan != nil:
		b.recordCutRuns(spec)
		runs, _, tally := unfinished(b.Queue, b.Store, spec, plan)
		if len(runs) == 0 {
			o := job.Tallied(tally.Total, tally.Succeeded)
			record := b.strandedRecord(key, spec, o)
			record.Runs, record.RunsFailed, record.ExitCode = tally.Total, tally.Failed-tally.Cancelled, &o.Code
			return fmt.Sprintf("job %d had no runs left", id), b.settle(record)
		}
		words += fmt.Sprintf(", with the %d runs that had not finished", len(runs))
	case verdict == job.Finish:
		b.Queue.Dismiss(witness)
		return fmt.Sprintf("job %d was running, and is lost; start it over with gpurun --rerun %[1]d", id), b.abandon(key, lost)
	case verdict == job.Retry:
		spec.Retried++
		words += fmt.Sprintf(", for retry %d of %d", spec.Retried, spec.Retry)
	case started:
		words += ", to resume"
	}
	if started {
		spec.Attempts++
	}
	if plan == nil {
		spec.Ran = b.strandedRecord(key, spec, lost).Ran
	}
	if _, err = detach(spec, say); err == nil {
		b.Queue.Dismiss(witness)
	}
	return words, err
}

const afterCrash = "after a crash or a reboot"

// restoreLock is held by whoever decides whether a job without a keeper runs again.
const restoreLock = "restore"

// recordCutRuns keeps the GPU time of the runs that were under way.
func (b *Backend) recordCutRuns(spec *job.Spec) {
	plan, _ := spec.Plan() // it has been read before
	for _, t := range traces(b.Store, spec.ID) {
		if _, run := t.Job.Key.Split(); plan != nil && run > 0 && int(run) <= plan.Len() {
			key := state.NewKey(spec.ID, run)
			if record := b.strandedRecord(key, spec.Run(plan, run), job.Outcome{Cause: job.Lost, Reason: afterCrash}); record.Ran > 0 {
				_ = b.Queue.Record(record) // it is run again all the same
			}
		}
	}
}

// abandon ends a stranded job with a line in the history, unless it has that line already.
func (b *Backend) abandon(key state.Key, o job.Outcome) error {
	id, _ := key.Split()
	spec, err := b.Store.Spec(id)
	if err != nil {
		return b.Store.SetPending(id, false)
	}
	if last, found := lastRecord(b.Queue, key, spec); found && last.State == o.State() {
		return b.Store.SetPending(id, false)
	}
	spec.ID = id
	b.recordCutRuns(spec)
	return b.settle(b.strandedRecord(key, spec, o))
}

// strandedRecord has the running time that the history does not have yet.
func (b *Backend) strandedRecord(key state.Key, spec *job.Spec, o job.Outcome) history.Record {
	entry := &state.Job{Key: key, UID: os.Geteuid(), Need: spec.Need, Info: spec.Info().Pack()}
	if entry.Num < 0 {
		entry.Num = max(len(spec.Force), 1)
	}
	record := queue.RecordOf(new(state.State), entry, o.State(), o.Reason)
	t := loadTrace(b.Store, key)
	if t == nil || t.Job.Task.PID == 0 {
		return record
	}
	record.Started, record.PID = time.UnixMilli(t.Job.Task.Started), t.Job.Task.PID
	if last, found := lastRecord(b.Queue, key, spec); !found || last.Ended.Before(record.Started) {
		record.Ran, record.GPUs, record.Num = max(t.Job.Ran, spec.Ran), t.Job.GPUs, max(t.Job.Num, record.Num)
		if _, run := key.Split(); record.Ran > 0 {
			if info, err := os.Stat(b.Store.Dir(spec.ID) + "/" + private.RunFile(traceName, run)); err == nil {
				record.Ended = info.ModTime()
			}
		}
	}
	return record
}

func (b *Backend) settle(record history.Record) error {
	if err := b.Queue.Record(record); err != nil {
		return err
	}
	return b.Store.SetPending(record.ID, false)
}
