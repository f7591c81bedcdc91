package local

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	"gpurun/internal/job"
	"gpurun/internal/pool/queue"
	"gpurun/internal/pool/sched"
	"gpurun/internal/pool/state"
	"gpurun/internal/sys/proc"
	"gpurun/internal/task/stop"
	"gpurun/internal/user/private"
)

// orphans lists the processes of one of the user's jobs, by its private trace.
func orphans(t *trace) []proc.Process {
	if t == nil || t.Boot != proc.BootID() {
		return nil
	}
	visible := t.Job.Task.Namespace == proc.PIDNamespace()
	left := slices.DeleteFunc(proc.All(), func(p proc.Process) bool {
		return p.Dying() || p.PID == os.Getpid() || !queue.Belongs(p, t.Job, visible)
	})
	slices.SortStableFunc(left, func(a, b proc.Process) int { return cmp.Compare(a.Start, b.Start) }) // parents first
	return left
}

func ownOrphans(store *private.Store, entry *state.Job) (*trace, []proc.Process, error) {
	var t *trace
	switch os.Geteuid() {
	case entry.UID:
		t = loadTrace(store, entry.Key)
	case 0:
		// Root goes by the tag alone, which a process has of its own accord. The
		// pids in the shared state are anybody's word.
		t = &trace{Boot: proc.BootID(), Job: &state.Job{Key: entry.Key, At: entry.At, Progress: state.Progress{Task: &state.Task{}}}}
	}
	if left := orphans(t); len(left) > 0 {
		return t, left, nil
	}
	return nil, nil, fmt.Errorf("the gpurun process of job %s is gone, and its task is not in your own records; signal it by hand, or use --release", entry.Key)
}

// thawOrphan continues a frozen job whose keeper is gone, unless its GPUs are another's.
func (b *Backend) thawOrphan(j *state.Job) (string, error) {
	_, left, err := ownOrphans(b.Store, j)
	if err != nil {
		return "", err
	}
	_ = b.Queue.Survey(queue.Now()) // without a sample, it stays paused
	defer b.Queue.CloseProbe()
	if _, err = b.Queue.Insist(func(tx *queue.Tx) error {
		entry := tx.Job(j.Key)
		if entry == nil || !sched.MayResume(tx.State, tx.Now, j.Key) {
			return fmt.Errorf("job %s has given way to other work; try again when its GPUs are free", j.Key)
		}
		entry.Enter(state.Running, "", tx.Now)
		entry.Yielded, entry.Offloaded, entry.Held, entry.EvictedFor = false, false, false, ""
		return nil
	}); err != nil {
		return "", err
	}
	signalAll(left, syscall.SIGCONT)
	words := fmt.Sprintf("job %s is running, without its gpurun process", j.Key)
	if j.Offloaded && j.Checkpoint {
		words += "; if cuda-checkpoint has its GPU memory, give that back with cuda-checkpoint --toggle --pid PID"
	}
	return words, nil
}

func signalAll(processes []proc.Process, sig syscall.Signal) {
	for _, p := range processes {
		_ = p.Signal(sig) // it may have just gone
	}
}

func stopOrphan(store *private.Store, entry *state.Job, spec *job.Spec) error {
	t, left, err := ownOrphans(store, entry)
	request, deadline := &stop.Request{Signal: spec.StopSignal, Exact: spec.ExactSignal}, time.Now().Add(spec.GraceFor(job.Cancelled))
	// They are not our children, so nothing tells us of their end.
	for ; len(left) > 0; left = orphans(t) {
		const stuck = 10 * time.Second
		if late := time.Since(deadline); late > stuck {
			return fmt.Errorf("pid %d of job %s has outlived SIGKILL; it may be stuck in the driver", left[0].PID, entry.Key)
		} else if late > 0 {
			signalAll(left, syscall.SIGKILL)
		}
		for _, p := range left {
			if !request.Asked(p.Group) && !slices.ContainsFunc(left, func(parent proc.Process) bool { return parent.PID == p.Parent }) {
				request.Ask(left, p.Group)
				signalAll(slices.DeleteFunc(slices.Clone(left), func(p proc.Process) bool { return request.Holds(p.PID) }), syscall.SIGCONT)
			}
		}
		request.Tend(func() []proc.Process { return left })
		time.Sleep(2 * stop.Interval)
	}
	return err
}
