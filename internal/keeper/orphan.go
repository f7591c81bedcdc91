package keeper

import (
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	"gpurun/internal/private"
	"gpurun/internal/proc"
	"gpurun/internal/queue"
	"gpurun/internal/state"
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
	for _, p := range left {
		_ = syscall.Kill(p.PID, syscall.SIGCONT) // it may have just gone
	}
	return err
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
	signal := func(sig syscall.Signal) {
		for _, p := range left {
			_ = syscall.Kill(p.PID, sig) // it may have just gone
		}
	}
	signal(spec.StopSignal)
	signal(syscall.SIGCONT)
	// They are not our children, so nothing tells us of their end.
	const stuck = 10 * time.Second
	for deadline := time.Now().Add(spec.graceOr(defaultGrace)); len(left) > 0; left = orphans(t) {
		if late := time.Since(deadline); late > stuck {
			return fmt.Errorf("pid %d of job %s has outlived SIGKILL; it may be stuck in the driver", left[0].PID, entry.Key)
		} else if late > 0 {
			signal(syscall.SIGKILL)
		}
		time.Sleep(50 * time.Millisecond)
	}
	return nil
}
