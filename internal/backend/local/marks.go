package local

import (
	"errors"
	"fmt"
	"os"
	"time"

	"gpurun/internal/job"
	"gpurun/internal/pool/state"
	"gpurun/internal/sys/proc"
	"gpurun/internal/sys/wire"
	"gpurun/internal/user/private"
)

// --restore goes by what a detached job's keeper has marked in its home: that the
// job is pending, that its task has started, and that it is pending no more. A
// mark that the home does not take is left as a witness in the pool instead, so
// that no lost write makes a job run twice.

func witnessName(key state.Key, submitted int64, mark string) string {
	return fmt.Sprintf("%s-%d-%d.%s", key, os.Geteuid(), submitted, mark)
}

func (k *keeper) witness(mark string) {
	if err := k.queue.Witness(witnessName(state.NewKey(k.home.id, k.home.run), k.Spec.Submitted, mark)); err != nil {
		k.queue.Warn(fmt.Sprintf("cannot note that job %s has %s (%v), so do not let --restore run it again", k.Key, mark, err))
	}
}

// restorable reports whether the job is one that --restore would look at by itself.
func (k *keeper) restorable() bool { return k.Spec.Detached && k.Kind != job.Run }

// saveSpec stores the spec, for --rerun and --restore.
func (k *keeper) saveSpec() { k.saveSpecThen(func() {}) }

func (k *keeper) saveSpecThen(saved func()) {
	spec, h := k.Spec, k.home
	if k.Kind == job.Run || k.sweep != nil && spec.Sweep == "" && spec.SetPlan(k.sweep.plan) != nil {
		return
	}
	h.records.do(func() {
		// An id comes round again only when the pool's files were lost. The older
		// job may still be waiting to be restored.
		if (spec.Detached || !h.Pending(h.id)) && h.Write(h.id, private.SpecName, spec.Encode(), spec.Detached) == nil {
			saved()
		}
	})
}

// markStarted does not wait for the disk. The trace syncs it a moment later.
func (h *home) markStarted() error {
	if os.WriteFile(h.path(startedName), nil, 0o600) != nil {
		return h.SetBegun(h.id, true)
	}
	return nil
}

// markUnstarted may fail: a restore is then only more careful.
func (h *home) markUnstarted() { _ = errors.Join(h.Remove(h.id, startedName), h.SetBegun(h.id, false)) }

func (k *keeper) markWaiting() {
	if k.restorable() {
		k.saveSpecThen(k.home.markUnstarted)
	}
}

func markEnded(store *private.Store, id, run int64) error {
	if run > 0 {
		return store.Write(id, private.RunFile(endedName, run), nil, false)
	}
	return store.SetPending(id, false)
}

func markSkipped(store *private.Store, id int64, runs []int64) error {
	for _, run := range runs {
		if err := markEnded(store, id, run); err != nil {
			return err
		}
	}
	return nil
}

// markEnded returns a function that waits for the mark, or leaves a witness.
func (k *keeper) markEnded() (ensure func()) {
	var err error
	h, sealing := k.home, k.Phase < job.Ended && k.restorable()
	done := h.marks.do(func() {
		if sealing {
			err = h.Seal(h.id)
		} else {
			err = markEnded(h.Store, h.id, h.run)
		}
	})
	return func() {
		if !h.marks.await(done, homePatience/2) || err != nil {
			k.witness(endedName)
		}
	}
}

func (k *keeper) seal() {
	if k.Spec.Detached && k.Phase < job.Ended {
		k.markEnded()()
	}
}

// A trace is the owner's own record of a task. Unlike the shared state, it
// outlives a reboot, and can be trusted with a signal.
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

func (k *keeper) saveTrace(durable bool) {
	own, h := k.member.Job, k.home
	entry := &state.Job{Key: own.Key, At: own.At, Need: state.Need{Num: own.Num}}
	entry.Task, entry.Ran = &state.Task{Started: k.Started.UnixMilli(), Namespace: proc.PIDNamespace()}, k.Ran(k.Now())
	if a := k.attempt; a != nil {
		entry.GPUs = state.Names(a.gpus)
		entry.Task.PID, entry.Task.PIDStart, entry.Task.Session = a.leader.PID, a.leader.Start, a.leader.Session
	}
	mine := k.Spec.Detached
	h.records.do(func() {
		// Without it, an orphaned task has to be killed by hand.
		if mine || !h.Pending(h.id) {
			_ = h.Write(h.id, h.name(traceName), wire.Marshal(nil, &trace{Boot: proc.BootID(), Job: entry}), durable)
		}
	})
}

// keepTrace writes it down again and again, so that a reboot costs the record a minute at most.
func (k *keeper) keepTrace(interval time.Duration) {
	k.After(interval, func() {
		if k.Phase.HasTask() {
			if k.home.records.finish(0) {
				k.saveTrace(true)
			}
			k.keepTrace(min(2*interval, time.Minute))
		}
	})
}

func loadTrace(store *private.Store, key state.Key) *trace {
	id, run := key.Split()
	t := new(trace)
	if data, err := store.Read(id, private.RunFile(traceName, run)); err != nil || wire.Unmarshal(string(data), t) != nil || t.Job == nil || t.Job.Task == nil {
		return nil
	}
	return t
}
