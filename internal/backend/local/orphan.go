package local

import (
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	"gpurun/internal/pool/queue"
	"gpurun/internal/pool/state"
	"gpurun/internal/sys/proc"
	"gpurun/internal/user/private"
)

// orphans lists the processes of one of the user's jobs, by its private trace.
func orphans(t *trace) []proc.Process {
	if t == nil || t.Boot != proc.BootID() {
		return nil
	}
	visible := t.Job.Task.Namespace == proc.Namespace("pid")
	return slices.DeleteFunc(proc.All(), func(p proc.Process) bool {
		return p.Dying() || p.PID == os.Getpid() || !queue.Belongs(p, t.Job, visible)
	})
}

func ownOrphans(store *private.Store, entry *state.Job) (*trace, []proc.Process, error) {
	t := loadTrace(store, entry.Key)
	if left := orphans(t); entry.UID == os.Geteuid() && len(left) > 0 {
		return t, left, nil
	}
	return nil, nil, fmt.Errorf("the gpurun process of job %s is gone, and its task is not in your own records; signal it by hand, or use --release", entry.Key)
}

// ThawOrphan continues a frozen job whose keeper is gone.
func ThawOrphan(store *private.Store, entry *state.Job) error {
	_, left, err := ownOrphans(store, entry)
	signalAll(left, syscall.SIGCONT)
	return err
}

func signalAll(processes []proc.Process, sig syscall.Signal) {
	for _, p := range processes {
		_ = syscall.Kill(p.PID, sig) // it may have just gone
	}
}

// StopOrphan stops a job whose keeper is gone, and returns when its processes are.
func StopOrphan(store *private.Store, entry *state.Job) error {
	t, left, err := ownOrphans(store, entry)
	if err != nil {
		return err
	}
	id, _ := entry.Key.Split()
	spec, err := LoadSpec(store, id)
	if err != nil {
		spec = NewSpec()
	}
	if spec.Detached && entry.Key.Sweep() == "" {
		if err := store.SetPending(id, false); err != nil {
			return err // or --restore would bring it back
		}
	}
	asked := map[int]bool{} // by process group
	// They are not our children, so nothing tells us of their end.
	const stuck = 10 * time.Second
	for deadline := time.Now().Add(spec.GracePeriod()); len(left) > 0; left = orphans(t) {
		if late := time.Since(deadline); late > stuck {
			return fmt.Errorf("pid %d of job %s has outlived SIGKILL; it may be stuck in the driver", left[0].PID, entry.Key)
		} else if late > 0 {
			signalAll(left, syscall.SIGKILL)
		}
		// A launcher passes the signal on to its workers, and a second one would
		// break into their checkpoints. So what has a parent left is not asked.
		groups := map[int]bool{}
		for _, p := range left {
			if !asked[p.Group] && !slices.ContainsFunc(left, func(parent proc.Process) bool { return parent.PID == p.Parent }) {
				groups[p.Group], asked[p.Group] = true, true
			}
		}
		if len(groups) > 0 {
			signalAll(slices.DeleteFunc(slices.Clone(left), func(p proc.Process) bool { return !groups[p.Group] }), spec.StopSignal)
			signalAll(left, syscall.SIGCONT)
		}
		time.Sleep(50 * time.Millisecond)
	}
	return nil
}
