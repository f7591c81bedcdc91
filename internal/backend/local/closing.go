package local

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"

	"gpurun/internal/data/history"
	"gpurun/internal/data/state"
	"gpurun/internal/job"
	"gpurun/internal/job/sweep"
	"gpurun/internal/pool/queue"
	"gpurun/internal/pool/record"
	"gpurun/internal/sys/proc"
	"gpurun/internal/user/private"
)

// A verdict goes from the record into the history, and only then is the record
// closed. Whoever holds the lock can do each step again.

// close does both for a job that is Over.
func (f finding) close(q *queue.Queue, store *private.Store) error {
	f = f.delivered()
	if f.kind() == job.Sweep {
		if err := closeRuns(q, f.record, store, true); err != nil {
			return err
		}
	}
	spec := f.record.Spec
	if f.run > 0 {
		spec = runSpecs(f.record, store)(f.run)
	}
	if err := f.enter(q, spec, lastLine(q, f.key(), f.record.Spec)); err != nil || f.run > 0 {
		return err
	}
	f.releaseSnapshot()
	if f.record.Tombstone == proc.BootID() {
		return store.SetUnfinished(f.record.ID(), false)
	}
	dir, err := q.Lasting()
	if err == nil {
		err = putAway(f.record, store)
	}
	if err == nil {
		f.record.Remove(dir)
	}
	return err
}

// drop takes a job that is Over out of the state, and tells those who follow it how it has ended.
func (f finding) drop(q *queue.Queue) {
	f = f.delivered()
	_, err := q.Update(queue.LockWait, func(tx *queue.Tx) error {
		tx.Drop(f.key(), f.At, job.Failure(history.Line{State: f.Outcome.State()}))
		return nil
	})
	if err != nil {
		q.Complain(err) // whoever next changes the state takes it out
	}
}

// enter adds the verdict to the history, unless the line that is there already will do.
func (f finding) enter(q *queue.Queue, spec *job.Spec, last history.Line) error {
	if f.InHistory {
		return nil
	}
	if err := f.record.WriteLife(f.run, f.Life); err != nil {
		return err
	}
	line := f.lineWithCode(spec)
	saysNoMore := last.State == history.Lost && line.State == history.Lost && !f.record.Spec.Detached
	if !final(last) && !saysNoMore {
		if err := q.Enter(line); err != nil {
			return err
		}
	}
	f.InHistory = true
	return f.record.WriteLife(f.run, f.Life)
}

// final tells a verdict from a stranger's note that the job's processes had gone.
func final(line history.Line) bool { return line.State != "" && line.State != history.Lost }

// lastLine is the job's latest line in the history, and not that of another with its id.
func lastLine(q *queue.Queue, key state.Key, spec *job.Spec) history.Line {
	id, run := key.Split()
	lines, _ := q.History(history.Filter{ID: id, UID: new(os.Geteuid()), Last: 1, Keep: func(r history.Line) bool { // then it has none
		return r.Run == run && r.Submitted.UnixMilli() == spec.Submitted
	}})
	if len(lines) == 0 {
		return history.Line{}
	}
	return lines[0]
}

// closeRuns enters the verdict of each run that has one, and has no keeper to do so.
// If the sweep is over, a run that had begun and has no verdict is cancelled with it.
func closeRuns(q *queue.Queue, r *record.Record, store *private.Store, sweepIsOver bool) error {
	specOf := runSpecs(r, store)
	lines := sync.OnceValue(func() map[int64]history.Line { return q.EndedRuns(r.ID()) })
	var open []int64
	for run, slot := range r.Runs() {
		if !slot.InHistory {
			open = append(open, run)
		}
	}
	if sweepIsOver && r.Slot(0).Outcome.Cause.Final() {
		// A run that joined the queue just as its keeper was killed has no slot, but others have called it lost.
		for run, line := range lines() {
			if isOf(r, line) && line.State == history.Lost && run > 0 && run <= r.LastRun && r.Slot(run).Written.IsZero() {
				open = append(open, run)
			}
		}
	}
	for _, run := range open {
		if r.Lock(run) != nil {
			continue
		}
		last := lines()[run]
		if !isOf(r, last) {
			last = history.Line{}
		}
		f, known := examine(r, run).verdict()
		switch {
		case known:
		case final(last): // the keeper of a release has ended it since it was imported
			f.Stage, f.Outcome, known = job.Over, outcomeOf(last), true
		case sweepIsOver:
			f.Outcome = job.Cancel("with its sweep")
			if f.Stage == job.CutOff && r.Slot(0).Outcome.Cause == job.Exited {
				f.Outcome = job.Cancel(job.BySignal) // nobody stopped the sweep, so the run alone was cut off
			}
			f, known = f.verdict()
		}
		var err error
		if known {
			err = f.enter(q, specOf(run), last)
		}
		r.Unlock(run)
		if err != nil {
			return err
		}
	}
	return nil
}

// isOf tells a job's line from that of another which had its id.
func isOf(r *record.Record, line history.Line) bool {
	return line.UID == os.Geteuid() && line.Submitted.UnixMilli() == r.Spec.Submitted
}

// runSpecs gives each run's spec, or its sweep's if the plan cannot be read.
func runSpecs(r *record.Record, store *private.Store) func(run int64) *job.Spec {
	read := sync.OnceValues(func() (*job.Spec, *sweep.Plan) {
		spec, err := store.Spec(r.ID())
		if err != nil || spec.Submitted != r.Spec.Submitted {
			return nil, nil
		}
		plan, _ := spec.Plan() // then there is none
		return spec, plan
	})
	return func(run int64) *job.Spec {
		if spec, plan := read(); plan != nil && run <= int64(plan.Len()) {
			return spec.Run(plan, run)
		}
		return r.Spec
	}
}

// succeededName lists a sweep's runs that have succeeded, for as long as its spec is kept.
const succeededName = "succeeded"

// putAway leaves in the home what must outlast a record that is about to go.
func putAway(r *record.Record, store *private.Store) error {
	if r.LastRun > 0 {
		var list []byte
		for run := range succeededIn(r) {
			list = fmt.Appendln(list, run)
		}
		// With no spec, as in a foreground sweep with no home, there is nothing to rerun.
		if err := store.Write(r.ID(), succeededName, list, false); err != nil && store.Has(r.ID(), private.SpecName) {
			return err
		}
	}
	if !r.Spec.Detached {
		return nil
	}
	_ = r.Sync() // or a power cut could bring it back as it was before the job ran
	return store.SetUnfinished(r.ID(), false)
}

func succeededIn(r *record.Record) map[int64]bool {
	runs := map[int64]bool{}
	for run, slot := range r.Runs() {
		if f, known := (finding{slot, r, run}).verdictUnlessKept(); known && f.Outcome.Succeeded() {
			runs[run] = true
		}
	}
	return runs
}

// Succeeded tells which runs of one of the user's sweeps have, however much the history has forgotten.
func (b *Backend) Succeeded(id int64) map[int64]bool {
	if r, err := openRecord(b.Queue, os.Geteuid(), id); err == nil {
		defer r.Close()
		return succeededIn(r)
	}
	runs := map[int64]bool{}
	list, _ := b.Store.Read(id, succeededName) // a release kept none
	for word := range strings.FieldsSeq(string(list)) {
		run, _ := strconv.ParseInt(word, 10, 64)
		runs[run] = true
	}
	return runs
}
