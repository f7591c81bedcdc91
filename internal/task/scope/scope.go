// Package scope keeps systemd's signals away from a task.
//
// At a shutdown, or a logout that kills, systemd sends SIGTERM to every process of a
// login, and SIGHUP just after. Hardly any program can save through that. So a task is
// moved to a scope of its user's manager whose stop signal is the harmless SIGCONT. Its
// keeper stays behind, hears the SIGTERM, and stops the task in the usual way. In a
// scope of its own, a task that runs out of memory also takes no other job with it.
//
// Where there is no user manager, or a move would lift or add a limit, nothing is moved.
package scope

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"time"
)

// Delay is how long a task runs before it is moved, so that a short one pays nothing.
const Delay = 500 * time.Millisecond

// Enclose moves the processes of a task that runs under this one. They are listed parents first.
func Enclose(description string, task func() []int) {
	here := cgroupOf("self")
	if !here.isLogin(os.Geteuid()) {
		return
	}
	m, err := connect()
	if err != nil {
		return
	}
	defer m.Close()
	if here.confines("/", os.Geteuid(), m.defaultTasksMax()) {
		return
	}
	// Each gets one try: sudo's child, for one, cannot be moved. What a process forks
	// before its own move is found in the next round.
	var name string
	var tried []int
	const rounds = 10
	for range rounds {
		outside := slices.DeleteFunc(task(), func(pid int) bool { return slices.Contains(tried, pid) || !here.has(pid) })
		if len(outside) == 0 {
			return
		}
		tried = append(tried, outside...)
		for _, pid := range outside {
			if name != "" && m.attach(name, pid) == nil || !here.has(pid) {
				continue
			}
			// A scope ends with its last process, so one that was started may be gone again.
			if name == "" || len(members(name)) == 0 {
				name = nameOf(os.Getpid(), pid)
				if m.start(name, description, pid) != nil {
					return
				}
				awaitMove(here, pid)
			}
		}
	}
}

// nameOf names a scope after the process that has made it, and its first member.
func nameOf(maker int, first any) string { return fmt.Sprintf("gpurun-%d-%v.scope", maker, first) }

// awaitMove is needed because the manager answers before it acts.
func awaitMove(from cgroup, pid int) {
	for limit := time.Now().Add(timeout); from.has(pid) && time.Now().Before(limit); {
		time.Sleep(10 * time.Millisecond)
	}
}

// ShuttingDown asks systemd, since no file tells.
func ShuttingDown() bool {
	if _, err := os.Stat("/run/systemd/system"); err != nil {
		return false
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	out, _ := exec.CommandContext(ctx, "systemctl", "is-system-running").Output() // it fails for any answer but "running"
	return string(out) == "stopping\n"
}
