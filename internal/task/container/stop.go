package container

import (
	"errors"
	"path"
	"slices"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"gpurun/internal/sys/proc"
	"gpurun/internal/sys/shell"
	"gpurun/internal/task/stop"
)

// A stopping applies the task's own stop rule inside one container. It runs apart from the Set.
type stopping struct {
	id     string
	engine engine
	first  proc.Process
	held   []proc.Process // through the engine
}

// ask is for one whose processes cannot be seen too. Then only its first process gets the signal.
func (c *container) ask(sig syscall.Signal, task Task) error {
	if c.first.PID == 0 {
		if task.Resumed {
			return nil
		}
		return c.order("kill", "--signal", strconv.Itoa(int(sig)))
	}
	s := &stopping{id: c.ID, engine: c.engine, first: c.first}
	c.request = &stop.Request{
		Signal: sig, Exact: task.StopSignal != 0, Resumed: task.Resumed, Group: c.first.Group,
		List:  func() []proc.Process { return family(s.first) },
		OnGPU: task.OnGPU, Before: func(syscall.Signal, int) {}, Send: s.send,
	}
	s.holdShells()
	c.request.Start()
	return nil
}

func isShell(p proc.Process) bool {
	args := proc.Args(p.PID)
	return len(args) > 0 && shell.IsShell(path.Base(args[0]))
}

// holdShells keeps another user's scripts from going on to their next commands. The stop holds only what it may trace.
func (s *stopping) holdShells() {
	for _, p := range family(s.first) {
		if isShell(p) && errors.Is(p.Signal(0), unix.EPERM) && s.throughEngine(p, unix.SIGSTOP) == nil {
			s.held = append(s.held, p)
		}
	}
}

func (s *stopping) send(p proc.Process, sig syscall.Signal) error {
	if p.Is(s.first) && isShell(p) && !proc.Catches(p.PID, sig) {
		sig = unix.SIGKILL // the kernel drops any other signal that a process 1 does not handle
	}
	err := p.SignalMainThread(sig)
	if errors.Is(err, unix.EPERM) {
		err = s.throughEngine(p, sig)
	}
	if sig != unix.SIGKILL && slices.ContainsFunc(s.held, p.Is) {
		_ = s.throughEngine(p, unix.SIGCONT) // or it is killed at the end of the grace period
	}
	return err
}

// throughEngine reaches any process but the first only if the image has a shell.
func (s *stopping) throughEngine(p proc.Process, sig syscall.Signal) error {
	number, pids := strconv.Itoa(int(sig)), namespacePIDs(p.PID)
	var err error
	switch {
	case p.Is(s.first):
		_, err = s.engine.call("kill", "--signal", number, s.id)
	case len(pids) > 0:
		_, err = s.engine.call("exec", "--user", "0", s.id, "sh", "-c", "kill -"+number+" "+pids[len(pids)-1])
	}
	if err != nil {
		return unix.EPERM // so the stop does not wait for it, and goes on to its parent
	}
	return nil
}
