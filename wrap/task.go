package wrap

import (
	"cmp"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"gpurun/internal/sys/proc"
	"gpurun/internal/task/stop"
	"gpurun/internal/task/terminal"
)

// Task is a running command with all its descendants.
type Task struct {
	command    Command
	exact      bool // its stop signal was named, so no other takes its place
	pid        int
	onTerminal bool
	earlier    []proc.Process // children that we had before
	orphan     *Orphan        // if another process has started it
	nudge      chan struct{}

	mu        sync.Mutex
	exited    bool
	ended     bool
	stop      *stop.Request // nil until it is asked to stop
	signalled bool          // some process has had the stop signal
	killing   bool
	frozen    bool
	tripwire  proc.Tripwire
	known     map[int]int64   // an orphan's processes, and when each started
	verdicts  map[int]verdict // by a server's pid
}

func newTask(c Command) *Task {
	exact := c.StopSignal != 0
	c.StopSignal = cmp.Or(c.StopSignal, unix.SIGTERM)
	if c.Terminal == nil {
		c.Terminal = (*terminal.Console)(nil)
	}
	return &Task{
		command: c, exact: exact, earlier: children(), verdicts: map[int]verdict{},
		nudge: make(chan struct{}, 1),
	}
}

// PID is the pid of the command itself.
func (t *Task) PID() int { return t.pid }

// Ask has the task stop. However often it is asked, it gets one signal.
func (t *Task) Ask(sig syscall.Signal) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.ask(sig)
}

// Kill sends SIGKILL to all its processes, now and as more are found.
func (t *Task) Kill() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.kill()
}

// Signal passes a signal to the command itself.
func (t *Task) Signal(sig syscall.Signal) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.exited {
		_ = t.leader().Signal(sig) // it may have just gone, or changed its user
	}
}

func (t *Task) leader() proc.Process {
	if t.orphan != nil {
		return proc.Process{PID: t.orphan.PID, Start: t.orphan.Start}
	}
	return proc.Child(t.pid)
}

func (t *Task) ask(sig syscall.Signal) {
	if t.stop != nil || t.ended {
		return
	}
	t.stop = &stop.Request{
		Signal: sig, Exact: t.exact, Resumed: t.orphan != nil && t.orphan.Signalled, Group: t.pid,
		List: t.processes, Before: t.beforeSignal, Relays: t.command.Relays,
	}
	if onGPU := t.command.OnGPU; onGPU != nil {
		t.stop.OnGPU = func(pids []int) []int {
			present, _ := onGPU(pids)
			return present
		}
	}
	t.frozen = false // the stop continues it
	t.stop.Start()
	t.poke()
}

func (t *Task) beforeSignal(sig syscall.Signal, pid int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ended {
		return
	}
	t.removeTripwire() // it is to have one signal
	if !t.signalled && t.command.BeforeStop != nil {
		t.command.BeforeStop()
	}
	t.signalled = true
	if t.command.BeforeSignal != nil {
		t.command.BeforeSignal(sig, []int{pid})
	}
}

// Outlive lets the task run on if this process is killed, from now on.
func (t *Task) Outlive() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.removeTripwire()
}

func (t *Task) removeTripwire() {
	t.tripwire.Remove()
	t.tripwire = nil
}

func (t *Task) kill() {
	if t.ended {
		return
	}
	tree := t.tree()
	if !t.killing && t.command.BeforeSignal != nil {
		t.command.BeforeSignal(unix.SIGKILL, proc.PIDs(tree))
	}
	for _, p := range tree {
		_ = p.Signal(unix.SIGKILL) // it may have just gone, or changed its user
	}
	if !t.killing {
		t.killing = true
		t.poke()
	}
}

func (t *Task) poke() {
	select {
	case t.nudge <- struct{}{}:
	default:
	}
}
