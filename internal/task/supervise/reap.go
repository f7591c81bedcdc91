package supervise

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/sys/proc"
	"gpurun/internal/view/display"
)

func (t *Task) supervise() {
	// Most of the cost of listening for SIGCHLD is in setting it up, which the
	// shortest tasks are spared.
	quit := make(chan struct{})
	reaper := time.AfterFunc(20*time.Millisecond, func() { t.reapOrphans(quit) })
	result := t.awaitCommand()
	reaper.Stop()
	close(quit)

	if left := t.awaitLeftovers(); !result.Stopped {
		result.Left = left
	}
	t.mu.Lock()
	t.ended = true
	t.mu.Unlock()
	t.command.Console.front().ended()
	t.command.Ended(result)
}

// awaitCommand waits for the command alone, since the keeper's helpers are
// waited for by whoever started them.
func (t *Task) awaitCommand() Result {
	options := 0
	if t.onTerminal {
		options = unix.WUNTRACED | unix.WCONTINUED
	}
	for {
		var status unix.WaitStatus
		_, err := unix.Wait4(t.pid, &status, options, nil)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		t.mu.Lock()
		t.exited = err != nil || status.Exited() || status.Signaled()
		exited, frozen, asked := t.exited, t.frozen, t.stop != nil
		interrupted, held := asked && t.stop.Interrupted(t.pid), asked && t.stop.Holds(t.pid)
		t.mu.Unlock()
		if exited {
			result := resultOf(status)
			if interrupted && result.Signal == unix.SIGINT {
				result = resultOf(unix.WaitStatus(unix.SIGTERM)) // for which SIGINT stood
			}
			result.Stopped = asked
			return result
		}
		// Freeze and Thaw show up here too.
		if p, err := proc.Read(t.pid); err == nil && p.Stopped() != frozen && !held {
			t.command.Suspended(p.Stopped())
		}
	}
}

func (t *Task) reapOrphans(quit <-chan struct{}) {
	proc.ReserveThreads()
	deaths := make(chan os.Signal, 1)
	signal.Notify(deaths, unix.SIGCHLD)
	defer signal.Stop(deaths)
	for {
		t.reap()
		select {
		case <-deaths:
		case <-quit:
			return
		}
	}
}

// reap collects the adopted orphans that have died, and reports whether there were any.
func (t *Task) reap() (reaped bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, p := range t.roots() {
		if p.PID != t.pid || t.exited {
			pid, _ := unix.Wait4(p.PID, nil, unix.WNOHANG, nil)
			reaped = reaped || pid > 0
		}
	}
	return reaped
}

// awaitLeftovers returns when the task's last process is gone. After a normal
// exit they have the grace period to finish, as an upload of results needs.
// It names those that had to be stopped.
func (t *Task) awaitLeftovers() (stopped string) {
	if len(children()) == 0 {
		return ""
	}
	deaths := make(chan os.Signal, 1)
	var remind <-chan time.Time
	for {
		for t.reap() { // each may have left orphans of its own
		}
		left, spared, pressed := t.pressLeftovers()
		if pressed && stopped == "" && len(left) > 0 {
			stopped = describeAll(left)
		}
		if len(left) == 0 {
			if t.reap() {
				continue // it died as we looked, and its children may have been missed
			}
			for _, p := range spared {
				t.command.Console.note("leaving " + describe(p) + " running")
			}
			return stopped
		}
		if remind == nil {
			signal.Notify(deaths, unix.SIGCHLD)
			defer signal.Stop(deaths)
			remind = time.After(min(time.Second, t.command.Grace/2))
			defer time.AfterFunc(t.command.Grace, t.stopLeftovers).Stop()
			continue
		}
		select {
		case <-deaths:
		case <-t.nudge:
		case <-remind:
			t.command.Console.note("the command has exited; waiting for what it left running: " + describeAll(left))
		case <-time.After(time.Second): // a grandchild's death, or a server's exec, raises no SIGCHLD here
		}
	}
}

// pressLeftovers applies a stop that is under way to processes that have not had it.
func (t *Task) pressLeftovers() (left, spared []proc.Process, pressed bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	left, spared = t.survey()
	if t.killing {
		t.kill()
		return left, spared, true
	}
	for _, p := range left {
		if t.stop != nil && p.Parent == os.Getpid() {
			t.askGroup(p.Group)
		}
	}
	return left, spared, t.stop != nil
}

func (t *Task) stopLeftovers() {
	t.mu.Lock()
	stopping := t.stop != nil || t.ended
	t.mu.Unlock()
	if !stopping {
		t.command.Console.note("stopping what the command left running")
		t.Ask(t.command.StopSignal)
		time.AfterFunc(t.command.Grace, t.Kill)
	}
}

func describe(p proc.Process) string { return fmt.Sprintf("%s (pid %d)", display.Text(p.Name), p.PID) }

func describeAll(processes []proc.Process) string {
	if len(processes) > 1 {
		return fmt.Sprintf("%s and %d more", describe(processes[0]), len(processes)-1)
	}
	return describe(processes[0])
}
