// Package early starts the process for a call of Python's Executor before the call's
// turn, so that no GPU waits while it imports libraries. No other command is ever
// started early. The other half is _early.py, in the Python package.
//
// The process is the child of the supervisor that will run the call, and leads a
// session, as any task does. It waits on a socket. At its turn it is sent what a task
// gets by exec: the command, the environment, the streams and the descriptors to inherit.
package early

import (
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"gpurun/internal/sys/proc"
)

// A call's command is PYTHON [OPTION...] .../_worker.py SPOOL NUMBER, and then this if it has libraries to import.
const (
	worker     = "/gpurun/_worker.py"
	permission = "--may-start-early"
)

// Command is what stands in for a call's command until its turn, or nil if nothing may.
func Command(args []string) []string {
	n := len(args)
	if n < 5 || args[n-1] != permission || !strings.HasSuffix(args[n-4], worker) {
		return nil
	}
	return append(slices.Clone(args[:n-2]), "--early")
}

// A Process waits for its turn. Its methods may be called on nil.
type Process struct {
	process proc.Process
	socket  int
	args    []string
	dir     string
}

// Start starts a command that came from Command. It returns nil if it cannot: the call then starts as usual.
func Start(args, env []string, dir string) *Process {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	defer unix.Close(ends[1])
	if signal.Ignored(unix.SIGINT) { // Python would never raise KeyboardInterrupt
		signal.Notify(make(chan os.Signal, 1), unix.SIGINT)
	}
	theirs := uintptr(ends[1])
	pid, err := proc.Spawn(args[0], args, []uintptr{theirs, theirs, theirs}, nil, &syscall.SysProcAttr{Setsid: true}, dir,
		func([]int) []string { return env })
	if err != nil {
		unix.Close(ends[0])
		return nil
	}
	return &Process{process: proc.Child(pid), socket: ends[0], args: args, dir: dir}
}

// Process is zero if there is none.
func (p *Process) Process() proc.Process {
	if p == nil {
		return proc.Process{}
	}
	return p.process
}

// A Turn is how a task is to be started.
type Turn struct {
	Args, Env []string
	Dir       string
	Streams   []uintptr
	Inherit   []int
}

// Become makes the process that task, and returns its pid. If the process has died or
// was started for something else, it is dismissed and the pid is 0.
func (p *Process) Become(turn Turn) (pid int) {
	if p == nil {
		return 0
	}
	if !slices.Equal(Command(turn.Args), p.args) || turn.Dir != p.dir || p.send(turn) != nil {
		p.Dismiss()
		return 0
	}
	unix.Close(p.socket)
	return p.process.PID
}

// send puts the words in a file, so that it need not wait for the process to read them.
func (p *Process) send(turn Turn) error {
	fd, err := unix.MemfdCreate("turn", unix.MFD_CLOEXEC)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), "turn")
	defer file.Close()
	words := slices.Concat([]string{strconv.Itoa(len(turn.Args))}, turn.Args, turn.Env)
	if _, err := file.WriteString(strings.Join(words, "\x00")); err != nil {
		return err
	}
	descriptors := []int{fd}
	for _, stream := range turn.Streams {
		descriptors = append(descriptors, int(stream))
	}
	rights := unix.UnixRights(append(descriptors, turn.Inherit...)...)
	return unix.Sendmsg(p.socket, []byte{0}, rights, nil, unix.MSG_NOSIGNAL|unix.MSG_DONTWAIT)
}

// Dismiss ends a process that has had no turn, and collects it, so that it is not taken for part of a task.
func (p *Process) Dismiss() {
	if p == nil {
		return
	}
	unix.Close(p.socket)
	_ = p.process.Signal(unix.SIGKILL) // it may be gone
	for {
		if _, err := unix.Wait4(p.process.PID, nil, 0, nil); err != unix.EINTR { //nolint:errorlint // a bare errno
			return
		}
	}
}
