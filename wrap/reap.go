package wrap

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"gpurun/internal/sys/proc"
	"gpurun/internal/text/display"
)

func (t *Task) supervise() {
	// Most of the cost of listening for SIGCHLD is in setting it up, which the
	// shortest tasks are spared.
	quit, stopped := make(chan struct{}), make(chan struct{})
	reaper := time.AfterFunc(20*time.Millisecond, func() {
		defer close(stopped)
		t.reapOrphans(quit)
	})
	result := t.awaitCommand()
	close(quit)
	if !reaper.Stop() {
		<-stopped
	}

	result = t.awaitLeftovers(result)
	t.mu.Lock()
	t.removeTripwire()
	t.ended = true
	if t.stop != nil && result.Stopped {
		result.Unsaved = t.stop.Unsaved()
	}
	t.mu.Unlock()
	t.command.Terminal.TaskEnded()
	t.command.Ended(result)
}

// awaitCommand waits for the command alone, since our helpers are
// waited for by whoever started them.
func (t *Task) awaitCommand() Result {
	if t.orphan != nil && !t.orphan.inherited() {
		return t.awaitStranger()
	}
	options := 0
	if t.onTerminal {
		options = unix.WUNTRACED | unix.WCONTINUED
	} else if t.command.Exited != nil {
		t.command.Exited(t.commandResult(peekAtExit(t.pid)))
	}
	for {
		var status unix.WaitStatus
		_, err := unix.Wait4(t.pid, &status, options, nil)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		t.mu.Lock()
		t.exited = err != nil || status.Exited() || status.Signaled()
		exited, frozen, held := t.exited, t.frozen, t.stop != nil && t.stop.Holds(t.pid)
		t.mu.Unlock()
		if exited {
			return t.commandResult(status, err)
		}
		// Freeze and Thaw show up here too.
		if p, err := proc.Read(t.pid); err == nil && p.Stopped() != frozen && !held {
			t.command.Suspended(p.Stopped())
		}
	}
}

func (t *Task) commandResult(status unix.WaitStatus, err error) Result {
	t.mu.Lock()
	defer t.mu.Unlock()
	result := resultOf(status)
	if t.stop != nil && t.stop.Interrupted(t.pid) && result.Signal == unix.SIGINT {
		result = resultOf(unix.WaitStatus(unix.SIGTERM)) // for which SIGINT stood
	}
	result.Stopped, result.Unseen = t.stop != nil, err != nil
	return result
}

// peekAtExit waits for a child to end, and leaves it unreaped.
func peekAtExit(pid int) (unix.WaitStatus, error) {
	for {
		var info unix.Siginfo
		err := unix.Waitid(unix.P_PID, pid, &info, unix.WEXITED|unix.WNOWAIT, nil)
		switch child := childOf(&info); {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return 0, err
		case child.code == exited:
			return unix.WaitStatus(child.status << 8), nil
		case child.code == killed || child.code == dumped:
			return unix.WaitStatus(child.status), nil
		default:
			// A launcher that is held has stopped for its tracer. That news must be taken, or it comes again.
			_ = unix.Waitid(unix.P_PID, pid, &info, unix.WSTOPPED|unix.WNOHANG, nil)
		}
	}
}

func (t *Task) reapOrphans(quit <-chan struct{}) {
	proc.ReserveThreads()
	deaths := make(chan os.Signal, 1)
	signal.Notify(deaths, unix.SIGCHLD)
	defer signal.Stop(deaths)
	for {
		if hasExited(t.pid) || t.commandReaped() {
			return // what dies from now on is a leftover, whose exit code may count
		}
		for _, p := range t.deadOrphans() {
			_, _ = unix.Wait4(p.PID, nil, unix.WNOHANG, nil) // how it ended is the command's business
		}
		select {
		case <-deaths:
		case <-quit:
			return
		}
	}
}

func (t *Task) commandReaped() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.exited
}

// deadOrphans lists the processes that we have inherited, and that are waiting to be reaped.
func (t *Task) deadOrphans() []proc.Process {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.DeleteFunc(t.roots(), func(p proc.Process) bool { return p.PID == t.pid && !t.exited || !hasExited(p.PID) })
}

// hasExited reports whether the pid is that of a child which has.
func hasExited(pid int) bool {
	var info unix.Siginfo
	err := unix.Waitid(unix.P_PID, pid, &info, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil)
	return err == nil && info.Signo != 0 && childOf(&info).code <= dumped
}

// childInfo is what the kernel puts in a siginfo for a child, on 64-bit machines.
type childInfo struct{ _, _, code, _, _, _, status int32 }

// Its codes for an end.
const exited, killed, dumped = 1, 2, 3

func childOf(info *unix.Siginfo) *childInfo { return (*childInfo)(unsafe.Pointer(info)) }

func describe(p proc.Process) string { return fmt.Sprintf("%s (pid %d)", display.Text(p.Name), p.PID) }

func describeAll(processes []proc.Process) string {
	if len(processes) > 1 {
		return fmt.Sprintf("%s and %d more", describe(processes[0]), len(processes)-1)
	}
	return describe(processes[0])
}
