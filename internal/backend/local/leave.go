package local

import (
	"strings"
	"time"

	"gpurun/internal/job"
	"gpurun/internal/pool/history"
	"gpurun/internal/pool/queue"
	"gpurun/internal/pool/state"
	"gpurun/internal/view/display"
)

// release gives the GPUs back, before the job has ended.
func (k *keeper) release() {
	if k.released == nil {
		k.released = new(k.record())
		k.member.Change(func(tx *queue.Tx, entry *state.Job) { tx.Unclaim(entry, tx.Now) })
	}
}

func (k *keeper) record() history.Record {
	own, o := k.member.Job, k.Outcome
	// Others add to the job's usage as they sample the driver.
	if own.View != "" && k.Spec.Ran > settleTime {
		if s, err := k.queue.Peek(); err == nil && s.Job(own.Key) != nil {
			own.Usage = s.Job(own.Key).Usage
		}
	}
	record := queue.RecordOf(k.member.State, own, o.State(), k.Reason())
	if own.ReleasedBy != "" {
		record.Reason = strings.TrimPrefix(record.Reason+"; its GPUs were released by "+display.Text(own.ReleasedBy), "; ")
	}
	if record.ExitCode, record.Started = &o.Code, k.Started; k.sweep != nil {
		return record
	}
	if record.Attempts, record.Ran = k.Spec.Attempts, k.Spec.Ran; k.attempt != nil {
		record.PID, record.Changed = k.attempt.leader.PID, k.attempt.changed
	}
	if k.released != nil {
		record.GPUs, record.Share, record.Ended = k.released.GPUs, k.released.Share, k.released.Ended
	}
	return record
}

func (k *keeper) leave() {
	k.Console.Progress("")
	if k.sweep != nil {
		k.sweep.conclude()
	}
	switch {
	case k.Spec.Reserve && k.Outcome.Succeeded():
		k.member.Close() // the claim stays behind, with no process
	case k.Phase == job.Stranded:
		k.strand()
	default:
		k.finish()
	}
	k.log.close()
}

func (k *keeper) finish() {
	record, closing, ensureEnded := k.Spec.Public(k.record()), "", func() {}
	if k.restorable() {
		ensureEnded = k.markEnded()
	}
	if o := k.Outcome; o.Code == job.ExitRefused && o.Reason != "" || o.Code == job.ExitGaveUp && k.Started.IsZero() {
		k.Console.Say(o.Reason)
	} else if k.log != nil {
		k.note("%s", job.ClosingLine(record))
	} else {
		closing = job.ClosingLine(record) // later, since a terminal may be slow
	}
	// Those who wait for the job are to find all its output, but a slow file does not hold up the GPUs.
	if !k.log.flush(20*time.Millisecond) || !k.Console.FlushLog(20*time.Millisecond) {
		k.release()
		k.log.flush(5 * time.Second)
		k.Console.FlushLog(time.Second)
	}
	if !k.member.Leave(record) && k.Spec.Detached && k.Kind == job.Run {
		ensureEnded = k.markEnded()
	}
	if ensureEnded(); closing != "" {
		k.note("%s", closing)
	}
	if record.PeakMiB != nil {
		k.peak = *record.PeakMiB
	}
	k.notifyEnd(record)
	k.tidy()
}

// strand leaves a detached job for --restore, because SIGTERM is how a machine
// shuts down. It lingers until the others have had theirs, or they would be
// started or cancelled on its account.
func (k *keeper) strand() {
	k.note("job %s was cut off by a signal; gpurun --restore brings it back", k.Key)
	if k.sweep == nil && (k.Kind == job.Run || !k.Started.IsZero()) {
		k.saveTrace(true)
	}
	time.Sleep(500 * time.Millisecond)
	k.log.flush(homePatience)
	k.member.Withdraw("was cut off by a signal")
	k.home.records.finish(5 * time.Second)
}

// tidy runs after the GPUs have been given back.
func (k *keeper) tidy() {
	h := k.home
	if k.Kind == job.Run {
		if k.attempt != nil && k.attempt.leader.Session != 0 || k.Spec.Attempts > 1 {
			h.records.do(func() { _ = h.Remove(h.id, h.name(traceName)) })
		}
		h.records.do(func() {
			h.MakeRoom(h.id, h.run, func(run int64) bool { return k.queue.Alive(state.NewKey(h.id, run)) })
		})
		return
	}
	live := map[int64]bool{h.id: true}
	for _, other := range k.member.State.Jobs {
		id, _ := other.Key.Split()
		live[id] = true
	}
	h.records.do(func() {
		h.Prune(func(id int64) bool { return live[id] || h.Pending(id) || k.queue.Alive(state.NewKey(id, 0)) })
	})
	h.records.finish(5 * time.Second)
}
