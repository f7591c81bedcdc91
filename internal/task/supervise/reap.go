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
		if !t.commandRuns() {
			return // what dies from now on is a leftover, whose exit code may count
		}
		t.reap()
		select {
		case <-deaths:
		case <-quit:
			return
		}
	}
}

func (t *Task) commandRuns() bool {
	var info unix.Siginfo
	err := unix.Waitid(unix.P_PID, t.pid, &info, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil)
	return err == nil && info.Signo == 0
}

// A death is how an adopted orphan has ended.
type death struct {
	process proc.Process
	Result
}

// reap collects the adopted orphans that have died.
func (t *Task) reap() (deaths []death) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, p := range t.roots() {
		if p.PID == t.pid && !t.exited {
			continue
		}
		var status unix.WaitStatus
		if pid, _ := unix.Wait4(p.PID, &status, unix.WNOHANG, nil); pid > 0 {
			deaths = append(deaths, death{p, resultOf(status)})
		}
	}
	return deaths
}

func describe(p proc.Process) string { return fmt.Sprintf("%s (pid %d)", display.Text(p.Name), p.PID) }

func describeAll(processes []proc.Process) string {
	if len(processes) > 1 {
		return fmt.Sprintf("%s and %d more", describe(processes[0]), len(processes)-1)
	}
	return describe(processes[0])
}
