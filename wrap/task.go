package wrap

import (
	"cmp"
	"sync"
	"syscall"
	"time"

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

	mu       sync.Mutex
	exited   bool
	ended    bool
	stop     *stop.Request // nil until it is asked to stop
	killing  bool
	frozen   bool
	tripwire tripwire
	known    map[int]int64   // an orphan's processes, and when each started
	verdicts map[int]verdict // by a server's pid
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

// ask signals the task's own group. What is elsewhere, and forgotten by its
// launcher, gets its turn when the command has exited.
func (t *Task) ask(sig syscall.Signal) {
	if t.stop != nil || t.ended {
		return
	}
	t.stop = &stop.Request{Signal: sig, Exact: t.exact, Before: t.command.BeforeSignal}
	t.tripwire.remove() // it is to have one signal
	t.tripwire = nil
	if t.command.BeforeStop != nil {
		t.command.BeforeStop()
	}
	if !t.exited {
		t.askGroup(t.pid)
		if p, err := proc.Read(t.pid); err == nil && p.Group != unix.Getpgrp() {
			t.askGroup(p.Group) // it may have moved
		}
	}
	if t.frozen || t.orphan != nil {
		t.thaw() // a stopped process handles no signal
	}
	t.poke()
}

func (t *Task) askGroup(group int) {
	if t.stop.Asked(group) {
		return
	}
	t.stop.Ask(t.tree(), group)
	var tend func()
	tend = func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		if t.stop.Tend(t.tree) {
			time.AfterFunc(stop.Interval, tend)
		}
	}
	time.AfterFunc(stop.Interval, tend)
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
