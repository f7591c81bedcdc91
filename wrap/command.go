// Package wrap is gpurun's supervisor. It runs one command apart from its caller,
// as if nothing stood between them, and stops it so that training code saves.
//
// The calling process becomes the subreaper of the command, so that every
// descendant stays in sight, and the task counts as ended only when the last of
// them is gone. A process supervises one task at a time.
//
// [Command.Run] does all that for a program of your own, with a terminal and
// gpurun's rules for Ctrl-C. [Command.Start] leaves the steering to the caller.
package wrap

import (
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/sys/proc"
	"gpurun/internal/task/stop"
	"gpurun/internal/task/terminal"
)

// Command is what to run. It gets every descriptor that the caller has inherited.
type Command struct {
	Args       []string       // the program and its arguments
	StopSignal syscall.Signal // how it is asked to stop. If zero: SIGTERM, or SIGINT for Python that handles only that
	Grace      time.Duration  // from then until SIGKILL, and for which what it leaves running may be idle

	// Run sees to all the rest itself.

	Path      string
	Env       []string
	Dir       string    // "" is the caller's
	Streams   []uintptr // if set, the three standard descriptors
	Inherit   []int     // more descriptors. They get high numbers, clear of those that scripts use
	GraceOnly bool      // what it leaves running has only Grace, even if that is at work
	Outlive   bool      // it runs on if this process is killed. Otherwise it gets the stop signal, once
	Terminal  Terminal  // may be nil
	Child     int       // if set, this child runs the command already, in a session of its own

	// The hooks are called as the task goes along. Only Ended must be set.

	// Started is called before any of the task's output is relayed.
	Started func(pid int)

	// Exited is told the result so far, when the command exits and whenever what it has left
	// changes that. It is told while another could still learn it, should this process be killed.
	Exited func(Result)

	// Ended is called when the task's last process is gone.
	Ended func(Result)

	// Suspended is called when a task on a terminal stops, as on Ctrl-Z, or something else continues it.
	Suspended func(stopped bool)

	// Independent picks descendants that are no part of the task.
	Independent func(pid int) bool

	// OnGPU picks those of the processes that are on a GPU, and tells whether they compute there.
	// Such a process is what a stop is to save. Of what the command leaves behind, a server
	// such as tmux or ssh-agent is spared unless it is there, and what computes there is at work.
	OnGPU func(pids []int) (present []int, computing bool)

	// Waits picks a process that is at work although it does nothing, such as a job in a queue.
	Waits func(pid int) bool

	// Relays picks a process that stands for work which the caller stops itself, as a
	// container's client does. A stop waits for it, and does not signal it.
	Relays func(pid int) bool

	// BeforeStop is called once, before the first process gets the stop signal.
	BeforeStop func()

	// BeforeSignal is called before processes get the stop signal or SIGKILL.
	BeforeSignal func(sig syscall.Signal, pids []int)
}

// Terminal is where a task meets its user.
type Terminal interface {
	// Device is the terminal that the task is to have for its own, if any.
	Device() (fd int, present bool)

	// Note mentions what becomes of the task's processes.
	Note(line string)

	TaskStarted(pid int)
	TaskEnded()
}

// Result is how a task ended. Run sets only the first two fields.
type Result struct {
	Code        int  // as a shell reports it: 128+N after signal N
	Interrupted bool // Ctrl-C stopped it, whatever it returned

	Signal  syscall.Signal // that ended it, or 0
	Stopped bool           // it was asked to stop before it exited
	Left    string         // what it left running, and had to be stopped
	Failed  string         // what it left running, if Code is that process's
	Unseen  bool           // nobody saw it exit, so Code means nothing
	Unsaved string         // which program had no way to save when it was stopped, and what to change
}

func resultOf(status unix.WaitStatus) Result {
	return Result{Code: proc.ExitCode(status), Signal: max(status.Signal(), 0)}
}

// Exit ends this process as the command ended, so that a shell's loop stops after Ctrl-C.
func (r Result) Exit() { terminal.Result{Code: r.Code, Interrupted: r.Interrupted}.Exit() }

// Start starts the task, in a session of its own unless it has a terminal.
func (c Command) Start() (*Task, error) {
	if err := proc.InheritOrphans(); err != nil {
		return nil, err
	}
	// A script's & has SIGINT ignored, and Python would then never raise
	// KeyboardInterrupt. No terminal's Ctrl-C reaches the task in any case.
	if signal.Ignored(unix.SIGINT) && (c.Outlive || c.StopSignal == unix.SIGINT || stop.MayBePython(c.Args)) {
		signal.Notify(make(chan os.Signal, 1), unix.SIGINT)
	}
	t := newTask(c)
	sys := &syscall.SysProcAttr{Setsid: true}
	if device, present := t.command.Terminal.Device(); present {
		// A session leader would never receive Ctrl-Z, so this process is the leader.
		sys = &syscall.SysProcAttr{Foreground: true, Ctty: device}
		t.onTerminal = true
	}
	pid, err := c.spawn(sys)
	if err != nil {
		return nil, &os.PathError{Op: "run", Path: c.Path, Err: err}
	}
	t.pid = pid
	t.earlier = slices.DeleteFunc(t.earlier, func(p proc.Process) bool { return p.PID == pid })
	if !c.Outlive {
		t.tripwire = proc.Child(pid).SetTripwire(t.command.StopSignal)
	}
	if c.Started != nil {
		c.Started(pid)
	}
	t.command.Terminal.TaskStarted(pid)
	go t.supervise()
	return t, nil
}

func (c Command) spawn(sys *syscall.SysProcAttr) (pid int, err error) {
	if c.Child != 0 {
		return c.Child, nil
	}
	return proc.Spawn(c.Path, c.Args, c.Streams, c.Inherit, sys, c.Dir, func([]int) []string { return c.Env })
}
