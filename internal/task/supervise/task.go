package supervise

import (
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/sys/proc"
	"gpurun/internal/task/ladder"
	"gpurun/internal/task/stop"
	"gpurun/internal/view/display"
)

// Task is a running command with all its descendants.
type Task struct {
	command    Command
	pid        int
	onTerminal bool
	earlier    []proc.Process // children that the keeper had before
	done       chan Result
	suspended  chan bool
	nudge      chan struct{}

	mu       sync.Mutex
	exited   bool
	ended    bool
	stop     *stop.Request // nil until it is asked to stop
	killing  bool
	deadline time.Time
	frozen   bool
	ladder   ladder.Ladder
	verdicts map[int]verdict // by a server's pid
}

func newTask(c Command) *Task {
	return &Task{
		command: c, ladder: ladder.Ladder{Started: time.Now()}, earlier: children(), verdicts: map[int]verdict{},
		done: make(chan Result, 1), suspended: make(chan bool, 8), nudge: make(chan struct{}, 1),
	}
}

// PID is the pid of the command itself.
func (t *Task) PID() int { return t.pid }

// Done delivers the result once the task's last process is gone.
func (t *Task) Done() <-chan Result { return t.done }

// Suspended delivers true when a task on a terminal stops, as on Ctrl-Z, and
// false when something else continues it.
func (t *Task) Suspended() <-chan bool { return t.suspended }

// Interrupt climbs one step of the Ctrl-C ladder: a warning, then the stop
// signal with no deadline, then SIGKILL. It reports whether Ctrl-C has now
// stopped the task.
func (t *Task) Interrupt() (stopped bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	step, words := t.ladder.Climb(time.Now())
	t.command.Console.Say(words)
	switch step {
	case ladder.Stop:
		t.ask(t.command.StopSignal)
	case ladder.Kill:
		t.kill()
	}
	return t.ladder.Stopped()
}

// Stop sends sig, or the stop signal if that is 0, and SIGKILL after grace. A
// negative grace sets no deadline. However often it is asked to stop, a task
// gets one signal: a second would re-enter its checkpoint handler.
func (t *Task) Stop(sig syscall.Signal, grace time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if sig == 0 {
		sig = t.command.StopSignal
	}
	t.ask(sig)
	if deadline := time.Now().Add(grace); grace >= 0 && (t.deadline.IsZero() || deadline.Before(t.deadline)) {
		t.deadline = deadline
		time.AfterFunc(grace, func() {
			t.mu.Lock()
			defer t.mu.Unlock()
			if !t.ended && !t.killing && grace > 0 {
				t.command.Console.note("still there " + display.Duration(grace) + " after it was asked to stop; killing it")
			}
			t.kill()
		})
	}
}

// Signal passes a signal to the command itself.
func (t *Task) Signal(sig syscall.Signal) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.exited {
		send(t.pid, sig)
	}
}

// ask signals the task's own group. What is elsewhere, and forgotten by its
// launcher, gets its turn when the command has exited.
func (t *Task) ask(sig syscall.Signal) {
	if t.stop != nil || t.ended {
		return
	}
	t.stop = &stop.Request{Signal: sig, Exact: t.command.ExactSignal, Before: t.command.BeforeSignal}
	if !t.exited {
		t.askGroup(t.pid)
		if p, err := proc.Read(t.pid); err == nil && p.Group != unix.Getpgrp() {
			t.askGroup(p.Group) // it may have moved
		}
	}
	if t.frozen {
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
	pids := proc.PIDs(t.tree())
	if !t.killing && t.command.BeforeSignal != nil {
		t.command.BeforeSignal(unix.SIGKILL, pids)
	}
	for _, pid := range pids {
		send(pid, unix.SIGKILL)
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
