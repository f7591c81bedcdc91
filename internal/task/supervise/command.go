// Package supervise runs one command apart from its caller, as if nothing stood
// between them.
//
// The calling process is the keeper. It becomes the subreaper of the task, so
// that every descendant stays in sight, and the task counts as ended only when
// the last of them is gone. A keeper runs one task at a time.
//
// With no terminal the task gets a session of its own. With one, the process
// that the shell started becomes the front, which starts the program again as the
// keeper, in a new session with a pseudo-terminal, and relays between the two
// terminals. Either way the keeper meets its user through a [Console].
package supervise

import (
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/sys/proc"
	"gpurun/internal/sys/sigaction"
	"gpurun/internal/task/stop"
)

// Command describes a task. It gets the keeper's standard streams, and every
// other descriptor that the keeper inherited.
type Command struct {
	Path string
	Args []string // with the command's name first
	Env  []string
	Dir  string // "" is the keeper's

	Streams []uintptr // if set, the three standard descriptors

	// Inherit lists more descriptors for the task. They get high numbers, clear
	// of those that scripts use.
	Inherit []int

	StopSignal  syscall.Signal // TERM if zero
	ExactSignal bool           // the user chose it, so Python does not get SIGINT instead
	Grace       time.Duration  // for which what the command leaves running may be idle
	GraceOnly   bool           // that is all the time that it has, even if it is at work

	// Outlive lets the task run on if this process is killed. Otherwise it gets
	// the stop signal, once.
	Outlive bool

	// Console, if set, lends the task its terminal and hears what becomes of
	// its processes.
	Console *Console

	// Started, if set, is called before any of the task's output is relayed.
	Started func(pid int)

	// Exited, if set, is told how the command has ended while that can still be
	// learnt by another, should this process be killed. Lingers is then called if
	// the command has left processes, which may change the result.
	Exited  func(Result)
	Lingers func()

	// Ended is called when the task's last process is gone. Suspended is called
	// when a task on a terminal stops, as on Ctrl-Z, or something else continues it.
	Ended     func(Result)
	Suspended func(stopped bool)

	// Independent, if set, picks descendants that are no part of the task.
	Independent func(pid int) bool

	// OnGPU, if set, is asked about what the command leaves behind. A server such
	// as tmux or ssh-agent is spared, unless it is on a GPU.
	OnGPU func(pids []int) GPUUse

	// BeforeStop, if set, is called once the task counts as asked to stop, and before it is signalled.
	BeforeStop func()

	// BeforeSignal, if set, is called before processes get the stop signal or SIGKILL.
	BeforeSignal func(sig syscall.Signal, pids []int)
}

// GPUUse is what some processes do with the task's GPUs.
type GPUUse int

// The uses.
const (
	Absent  GPUUse = iota
	Present        // they hold memory there
	Computing
)

// Result is how a task ended.
type Result struct {
	Code        int            // as a shell reports it: 128+N after signal N
	Signal      syscall.Signal // that ended it, or 0
	Stopped     bool           // it was asked to stop before it exited
	Left        string         // what it left running, and had to be stopped
	Failed      string         // what it left running, if Code is that process's
	Unseen      bool           // nobody saw it exit, so Code means nothing
	Interrupted bool           // Ctrl-C stopped it, whatever it returned
}

func resultOf(status unix.WaitStatus) Result {
	if status.Signaled() {
		return Result{Code: 128 + int(status.Signal()), Signal: status.Signal()}
	}
	return Result{Code: status.ExitStatus()}
}

// Exit ends this process with the result. After Ctrl-C it dies of SIGINT, which
// is how a shell knows to stop its loop or script too.
func (r Result) Exit() {
	if r.Interrupted {
		sigaction.Raise(unix.SIGINT)
		r.Code = 128 + int(unix.SIGINT) // the first process of a container cannot die of it
	}
	os.Exit(r.Code)
}

// InheritOrphans makes this process the parent of each descendant whose own parent has gone.
func InheritOrphans() error {
	return os.NewSyscallError("become a subreaper", unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))
}

// Start starts the task.
func (c Command) Start() (*Task, error) {
	if err := InheritOrphans(); err != nil {
		return nil, err
	}
	// A script's & has SIGINT ignored, and Python would then never raise
	// KeyboardInterrupt. No terminal's Ctrl-C reaches the task in any case.
	if signal.Ignored(unix.SIGINT) && (c.Outlive || stop.MayBePython(c.Args)) {
		signal.Notify(make(chan os.Signal, 1), unix.SIGINT)
	}
	t := newTask(c)
	sys := &syscall.SysProcAttr{Setsid: true}
	if front := c.Console.front(); front != nil && !front.closed() {
		// A session leader would never receive Ctrl-Z, so the keeper is the leader.
		sys = &syscall.SysProcAttr{Foreground: true, Ctty: front.slave}
		t.onTerminal = true
	}
	var err error
	if t.pid, err = spawn(c.Path, c.Args, c.Streams, c.Inherit, sys, c.Dir, func([]int) []string { return c.Env }); err != nil {
		return nil, &os.PathError{Op: "run", Path: c.Path, Err: err}
	}
	if !c.Outlive {
		t.tripwire = setTripwire(t.pid, t.command.StopSignal)
	}
	if c.Started != nil {
		c.Started(t.pid)
	}
	c.Console.front().started(t.pid)
	go t.supervise()
	return t, nil
}

// highDescriptor is below 64 because growing the table past that makes a
// process with threads sleep for milliseconds.
const highDescriptor = 50

// spawn starts a program with copies of the descriptors, whose numbers env is
// told. ForkExec's own list would overwrite the caller's 3, 4 and so on.
func spawn(path string, args []string, streams []uintptr, inherit []int, sys *syscall.SysProcAttr, dir string, env func(fds []int) []string) (int, error) {
	proc.ReserveThreadsIfScarce()
	var copies []int
	for _, fd := range inherit {
		high, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD, highDescriptor)
		if err != nil {
			high, err = unix.Dup(fd) // under a very low limit
		}
		if err != nil {
			return 0, err
		}
		defer unix.Close(high)
		copies = append(copies, high)
	}
	if streams == nil {
		streams = []uintptr{0, 1, 2}
	}
	attr := &syscall.ProcAttr{Dir: dir, Env: env(copies), Files: streams, Sys: sys}
	pid, err := syscall.ForkExec(path, args, attr)
	if err == unix.ENOEXEC { //nolint:errorlint // a bare errno
		// A script with no #! line, which shells run too.
		return syscall.ForkExec("/bin/sh", append([]string{"sh", path}, args[1:]...), attr)
	}
	return pid, err
}
