package local

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	"gpurun/internal/job"
	"gpurun/internal/pool/history"
	"gpurun/internal/pool/queue"
	"gpurun/internal/pool/sched"
	"gpurun/internal/pool/state"
	"gpurun/internal/sys/proc"
	"gpurun/internal/task/stop"
	"gpurun/internal/user/private"
	"gpurun/internal/view/display"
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
		_ = syscall.Kill(p.PID, sig) // it may have just gone
	}
}

// cancelOrphan stops a job whose keeper is gone, and returns when its processes are.
func (b *Backend) cancelOrphan(j *state.Job, grace time.Duration) (string, error) {
	unlock, reply, err := b.unrestored(j.Key, grace)
	defer unlock()
	if !errors.Is(err, queue.ErrNoKeeper) {
		return reply, err
	}
	s, err := b.Queue.Insist(func(tx *queue.Tx) error {
		if entry := tx.Job(j.Key); entry != nil {
			entry.Cancelled = "by " + display.LocalUser(os.Geteuid())
		}
		return nil
	})
	id, run := j.Key.Split()
	spec, specErr := b.Store.Spec(id)
	if specErr != nil || j.UID != os.Geteuid() {
		spec = job.NewSpec()
	}
	if grace != job.Unset {
		spec.Grace = min(grace, spec.GraceFor(job.Cancelled))
	}
	if err == nil && spec.Detached {
		if run == 0 && s.Job(j.Key) == nil && b.Store.Pending(id) && !hasEnded(b.Store, b.Queue, id) {
			return b.cancelUnlisted(j.Key, grace)
		}
		if err = markEnded(b.Store, id, run); err != nil { // or --restore would bring it back
			err = b.Queue.Witness(witnessName(j.Key, spec.Submitted, endedName))
		}
	}
	switch unlock(); {
	case err != nil:
		return "", err
	case s.Job(j.Key) == nil:
		switch record, ended := b.Queue.Ended(j.Key); {
		case j.UID != os.Geteuid() && (!ended || record.State == history.Lost):
			return "", errors.New("it has just been cut off, and only its owner can keep --restore from bringing it back")
		case !ended && !spec.Detached:
			return "", fmt.Errorf("%w; try again", queue.ErrNoAnswer) // it has lost its files
		}
		return "", nil // it has just ended by itself
	case j.Sweep != nil:
		for _, run := range s.Jobs {
			if run.Key.Sweep() == j.Key {
				_, runErr := b.cancel(run, grace)
				err = errors.Join(err, runErr)
			}
		}
		return "", err
	}
	return "a server that it started, such as tmux, may hold on to its GPUs until gpurun --release", stopOrphan(b.Store, j, spec)
}

// cancelUnlisted is for a detached job that is not in the state. If it has
// a keeper, that is either stranding it, or has lost its files and will be back.
func (b *Backend) cancelUnlisted(key state.Key, grace time.Duration) (string, error) {
	id, _ := key.Split()
	for deadline := time.Now().Add(askPatience); keptDirectories()[realDir(b.Store, id)]; time.Sleep(50 * time.Millisecond) {
		if reply, err := b.askToEnd(key, grace); !errors.Is(err, queue.ErrNoKeeper) {
			return reply, err
		} else if time.Now().After(deadline) {
			return "", fmt.Errorf("%w; try again", queue.ErrNoAnswer)
		}
	}
	if !b.Store.Pending(id) {
		return "", errors.New("it has just ended; see gpurun --history")
	}
	return "", b.abandon(key, job.Cancel(afterCrash))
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

func (b *Backend) cancelStranded(key state.Key, grace time.Duration) (string, error) {
	unlock, reply, err := b.unrestored(key, grace)
	defer unlock()
	if !errors.Is(err, queue.ErrNoKeeper) {
		return reply, err
	}
	return b.cancelUnlisted(key, grace)
}

// unrestored keeps --restore from giving the job a new keeper until unlock is called.
// The error is ErrNoKeeper, unless it has one by now, which has then been asked.
func (b *Backend) unrestored(key state.Key, grace time.Duration) (unlock func(), reply string, err error) {
	if unlock, err = b.Store.Lock(restoreLock); err != nil {
		unlock = func() {} // then nothing can be restored either
	}
	reply, err = b.askToEnd(key, grace)
	return unlock, reply, err
}
