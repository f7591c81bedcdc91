package local

import (
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/data/history"
	"gpurun/internal/data/state"
	"gpurun/internal/job"
	"gpurun/internal/pool/queue"
	"gpurun/internal/pool/record"
)

// This file is the keeper's part of a job's record.

// headerOf leaves out what is large or secret, and what is needed only to start a task.
func headerOf(entry *state.Job, spec job.Spec, home string) record.Header {
	info := entry.Describe()
	spec.Command = job.Command{Args: info.Command, Dir: info.Dir, Runs: spec.Runs,
		Commit: spec.Commit, Copy: spec.Copy, Dirty: spec.Dirty}
	spec.Name, spec.Log = info.Name, ""
	joined := &state.Job{Key: entry.Key, UID: os.Geteuid(), Need: entry.Need, Info: entry.Info}
	return record.Header{Entry: joined, Spec: &spec, Home: home}
}

// draft is the job's record as it joins.
func (k *keeper) draft(entry *state.Job, home string) record.Draft {
	d := record.Draft{Header: headerOf(entry, k.Spec, home)}
	d.Life = record.Life{Standing: k.Standing(k.Now()), At: entry.At, Written: time.Now()}
	if k.sweep != nil {
		d.LastRun = k.sweep.lastRun()
	}
	return d
}

func createRecord(q *queue.Queue, d record.Draft) (*record.Record, error) {
	dir, err := q.Lasting()
	if err != nil {
		return nil, err
	}
	return d.Create(dir)
}

// createForeground keeps the record in memory if it must, since nothing ever starts such a job again.
func (k *keeper) createForeground(entry *state.Job) (err error) {
	if k.Spec.Reserve {
		return nil
	}
	d := k.draft(entry, "")
	k.record, err = createRecord(k.queue, d)
	if err != nil {
		k.record, err = d.CreateInMemory()
	}
	return err
}

// syncNewRecord returns once not even a power cut takes the record's name away.
func syncNewRecord(q *queue.Queue, r *record.Record) error {
	err := r.Sync()
	if dir, dirErr := q.Lasting(); dirErr == nil {
		_ = unix.Fsync(dir.Fd()) // some file systems cannot
	}
	return err
}

func (k *keeper) life() record.Life {
	life := record.Life{Standing: k.Standing(k.Now()), At: k.member.Job.At, Written: time.Now(), InHistory: k.inHistory}
	life.Boot = record.ThisBoot()
	if reason := &life.Outcome.Reason; *reason != "" {
		*reason = k.Spec.Public(history.Line{Reason: *reason}).Reason
	}
	if k.attempt != nil {
		life.GPUs = state.Names(k.attempt.gpus)
	}
	if usage := k.member.Job.Usage; usage != nil {
		life.PeakMiB = usage.PeakMiB
	}
	return life
}

// writeRecord has a cancellation on the disk before anybody is told of it, and all else a moment later.
func (k *keeper) writeRecord() {
	k.replantRecord()
	if k.record == nil {
		return
	}
	k.unwritten = k.record.WriteLife(k.home.run, k.life())
	switch {
	case !k.Spec.Detached:
	case k.unwritten != nil:
		k.queue.Warn(fmt.Sprintf("cannot write the record of job %s (%v), so do not let --restore run it again", k.Key,
			k.unwritten))
	case k.Outcome.Cause.Final() && k.Phase < job.Ended, k.Phase == job.Stranded:
		_ = k.record.Sync() // only a power cut could tell
	default:
		k.syncer.soon(k.record)
	}
}

// A syncer gathers the writes of a moment, such as those of a sweep's short runs, into one flush.
type syncer struct{ due atomic.Bool }

func (s *syncer) soon(r *record.Record) {
	if s.due.Swap(true) {
		return
	}
	own, err := r.Reopen() // r may be closed by then
	if err != nil {
		s.due.Store(false)
		return
	}
	time.AfterFunc(20*time.Millisecond, func() {
		s.due.Store(false)
		_ = own.Sync() // only a power cut could tell
		own.Close()
	})
}

// noteTime writes the running time down again and again, so that a reboot costs a minute of it at most.
func (k *keeper) noteTime(interval time.Duration) {
	k.After(interval, func() {
		if k.Phase.HasTask() {
			k.writeRecord()
			k.noteTime(min(2*interval, time.Minute))
		}
	})
}

// replantRecord puts the record back if it has been removed.
func (k *keeper) replantRecord() {
	if k.record == nil || !k.record.Removed() {
		return
	}
	dir, err := k.queue.Lasting()
	if err != nil {
		return
	}
	next, err := k.record.Replant(dir, k.home.run)
	if errors.Is(err, record.ErrTombstone) {
		k.Send(job.Stop{Outcome: job.Cancel("while its record was missing")})
	}
	if err != nil {
		return // it tries again at the next event
	}
	old := k.record
	k.record = next
	if k.attempt != nil {
		k.attempt.replant(next)
	}
	old.Close()
	if h := k.home; k.Spec.Detached && k.Kind != job.Run {
		h.stored.do(func() { _ = h.SetUnfinished(h.id, true) }) // --restore may have given it up meanwhile
	}
}

func (k *keeper) removeRecord() {
	if dir, err := k.queue.Lasting(); err == nil && k.record != nil {
		k.record.Remove(dir)
	}
}

// closeRecord comes after the job's line is in the history, or has failed to get there.
func (k *keeper) closeRecord() {
	if k.record == nil {
		return
	}
	h := k.home
	defer func() { k.record.Unlock(h.run) }()
	if k.inHistory && !k.Spec.Detached && k.Kind != job.Run && k.sweep == nil {
		k.removeRecord()
		return
	}
	k.writeRecord()
	r := k.record
	if !k.inHistory || k.Kind == job.Run || k.sweep != nil && lacksVerdicts(r) {
		return // the next of its user's gpuruns to find it tries again
	}
	if h.stored.try(5*time.Second, func() error { return putAway(r, h.Store) }) {
		k.removeRecord()
	}
}

// lacksVerdicts reports whether a sweep has a run that has begun and is not in the
// history, as after a full disk, or when it was cut off and the sweep then cancelled.
func lacksVerdicts(r *record.Record) bool {
	for _, slot := range r.Runs() {
		if !slot.InHistory {
			return true
		}
	}
	return false
}
