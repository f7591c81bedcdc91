package wrap

import (
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/sys/proc"
)

// children lists our children, at the cost of one system call if it has none.
func children() []proc.Process {
	var info unix.Siginfo
	if unix.Waitid(unix.P_ALL, 0, &info, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil) != nil {
		return nil
	}
	return proc.Children(os.Getpid())
}

// roots lists our children that belong to the task: the command, and
// the orphans that we have adopted. The rest are our own
// helpers, or were left to it by the shell, as in `gpurun cmd > >(tee log)`.
func (t *Task) roots() []proc.Process {
	if t.orphan != nil {
		return t.orphanRoots()
	}
	session, _ := unix.Getsid(0)
	group := unix.Getpgrp()
	return slices.DeleteFunc(children(), func(p proc.Process) bool {
		if p.PID == t.pid && !t.exited {
			return false
		}
		if p.Session != 0 && (p.Group == group || p.Session == session && !t.onTerminal) {
			return true
		}
		return !p.Dead() && t.wasThereBefore(p)
	})
}

func (t *Task) wasThereBefore(p proc.Process) bool {
	return slices.ContainsFunc(t.earlier, p.Is)
}

// descend lists a process and all below it, parents first.
func (t *Task) descend(root proc.Process) []proc.Process {
	var found []proc.Process
	for next := []proc.Process{root}; len(next) > 0; next = next[1:] {
		p := next[0]
		if p.Dead() || p.PID != t.pid && t.command.Independent != nil && t.command.Independent(p.PID) {
			continue
		}
		found = append(found, p)
		next = append(next, proc.Children(p.PID)...)
	}
	return found
}

// survey lists the task's live processes, and apart from them the servers that it spares.
func (t *Task) survey() (tree, spared []proc.Process) {
	for _, root := range t.roots() {
		branch := t.descend(root)
		if len(branch) > 0 && t.isServer(root) && !t.working(branch) {
			spared = append(spared, root)
		} else {
			tree = append(tree, branch...)
		}
	}
	return tree, spared
}

func (t *Task) tree() []proc.Process {
	tree, _ := t.survey()
	return tree
}

// isServer picks a server that has left the task's session.
func (t *Task) isServer(p proc.Process) bool {
	if p.PID == t.pid || p.Session == t.pid || t.onTerminal && p.Session == os.Getpid() {
		return false
	}
	return p.Server()
}

// A verdict says whether a server was working, and is good for a moment.
type verdict struct {
	working bool
	until   time.Time
}

// working remembers its answer, because asking can take seconds.
func (t *Task) working(server []proc.Process) bool {
	if t.command.OnGPU == nil {
		return false
	}
	known := t.verdicts[server[0].PID]
	if time.Now().After(known.until) {
		present, _ := t.command.OnGPU(proc.PIDs(server))
		known = verdict{len(present) > 0, time.Now().Add(2 * time.Second)}
		t.verdicts[server[0].PID] = known
	}
	return known.working
}

// PIDs lists the task's live processes.
func (t *Task) PIDs() []int { return proc.PIDs(t.processes()) }

func (t *Task) processes() []proc.Process {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ended {
		return nil // our children are another task's by now
	}
	return t.tree()
}

// Freeze stops all the task's processes, until Thaw or a request to stop.
func (t *Task) Freeze() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.frozen = true
	// One may fork before the signal lands. One in the middle of disk I/O stops
	// when that is over, and is not waited for.
	for limit := time.Now().Add(200 * time.Millisecond); time.Now().Before(limit); time.Sleep(time.Millisecond) {
		running := slices.DeleteFunc(t.tree(), proc.Process.Stopped)
		if len(running) == 0 {
			return
		}
		for _, p := range running {
			_ = p.Signal(unix.SIGSTOP) // it may have just gone
		}
	}
}

// Thaw continues all the task's processes.
func (t *Task) Thaw() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.frozen = false
	// Children first, so that a shell among them never sees its job stopped.
	for _, p := range slices.Backward(t.tree()) {
		_ = p.Signal(unix.SIGCONT) // it may have just gone
	}
}
