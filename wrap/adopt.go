package wrap

import (
	"os"
	"slices"

	"gpurun/internal/sys/proc"
)

// Orphan is a task whose supervisor has been killed.
type Orphan struct {
	PID     int   // of the command itself, if it is known
	Start   int64 // of that process, in clock ticks after boot
	Belongs func(pid int) bool

	// Signalled says that a stop was under way. Ask goes on with it, and gives no process a second signal.
	Signalled bool

	// Exited is how the command ended, if that is on record and this process has
	// inherited all that it left.
	Exited *Result
}

// Adopt supervises a task that another process has started. Its exit code can be
// had only if this process has inherited it; otherwise the result is Unseen.
func (c Command) Adopt(orphan Orphan) *Task {
	t := newTask(c)
	t.pid, t.orphan, t.known = orphan.PID, &orphan, map[int]int64{orphan.PID: orphan.Start}
	t.earlier = nil // they are what it has left
	go t.supervise()
	return t
}

// inherited reports whether the command is a child of this process.
func (o *Orphan) inherited() bool {
	p, err := proc.Read(o.PID)
	return err == nil && p.Start == o.Start && p.Parent == os.Getpid()
}

func (t *Task) awaitStranger() Result {
	proc.AwaitDeath(t.leader())
	t.mu.Lock()
	defer t.mu.Unlock()
	t.exited = true
	if t.orphan.Exited != nil {
		return *t.orphan.Exited
	}
	return Result{Unseen: true, Stopped: t.stop != nil}
}

// orphanRoots has to look at every process. One that has died shows no
// environment, so those that have been found are remembered.
func (t *Task) orphanRoots() []proc.Process {
	members := slices.DeleteFunc(proc.All(), func(p proc.Process) bool {
		start, known := t.known[p.PID]
		return p.PID == os.Getpid() || (!known || start != p.Start) && !t.orphan.Belongs(p.PID)
	})
	for _, p := range members {
		t.known[p.PID] = p.Start
	}
	return topmost(members)
}

// topmost picks the processes whose parents are not among them.
func topmost(processes []proc.Process) []proc.Process {
	listed := make(map[int]bool, len(processes))
	for _, p := range processes {
		listed[p.PID] = true
	}
	return slices.DeleteFunc(slices.Clone(processes), func(p proc.Process) bool { return listed[p.Parent] })
}
