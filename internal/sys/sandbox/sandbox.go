// Package sandbox recognises the sandboxes in which coding agents run their commands.
//
// Such a sandbox is a pid namespace that ends with its command, and the kernel
// then kills all that is left in it. From inside, only the namespace's first
// process tells it from a container that stays, so it is known by that process's
// command line. What is not known is taken to stay.
package sandbox

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"gpurun/internal/sys/proc"
)

// The names of the sandboxes, as they stand in a sentence.
const (
	ClaudeCode = "Claude Code's sandbox"
	Codex      = "Codex's sandbox"
	bubblewrap = "a bubblewrap sandbox"
	container  = "a container"
)

const letOut = "ask to run gpurun outside it (see gpurun --doctor)"

// Sandbox is a pid namespace around this process that ends with its command.
type Sandbox struct {
	Name string
	// Brief means that nothing in the command is seen to wait for a job, so it ends as soon as it has queued one.
	Brief bool
}

// Find gives the sandbox that this process is in, or nil.
func Find() *Sandbox {
	const machines = 0xEFFFFFFC // the kernel's PROC_PID_INIT_INO
	if proc.PIDNamespace() == machines {
		return nil
	}
	if os.Getpid() == 1 {
		return &Sandbox{Name: container, Brief: true}
	}
	line := ancestors()
	if len(line) == 0 {
		return nil
	}
	first, callers := line[len(line)-1], line[:len(line)-1]
	args := proc.Args(first.pid)
	if len(args) == 0 {
		return nil
	}
	// Any other child of the first process is an orphan, which says nothing of how long the command runs.
	inCommand := os.Getpid() == 2 || len(callers) > 0 && callers[len(callers)-1].innerPID == 2
	program, agent := filepath.Base(args[0]), os.Getenv("SANDBOX_RUNTIME") != ""
	switch {
	case slices.Contains(args, "--apply-seccomp-then-exec"):
		return &Sandbox{Name: Codex, Brief: brief(callers)}
	case program == "apply-seccomp", agent && strings.HasPrefix(args[0], "/proc/self/fd/"):
		return &Sandbox{Name: ClaudeCode, Brief: brief(callers)}
	case program == "bwrap" && agent: // whose options may have come through a file
		return &Sandbox{Name: ClaudeCode, Brief: inCommand && brief(callers)}
	case program == "bwrap" && slices.Contains(args, "--die-with-parent"): // without it, bwrap stays for the last process
		return &Sandbox{Name: bubblewrap, Brief: inCommand && brief(callers)}
	case len(callers) == 0 && runsOnlyUs(args):
		return &Sandbox{Name: container, Brief: true}
	}
	return nil
}

// runsOnlyUs reports whether these are the arguments of a container's small init, with this process as its command.
func runsOnlyUs(args []string) bool {
	inits := []string{"docker-init", "podman-init", "tini", "dumb-init", "catatonit"}
	return slices.Contains(inits, filepath.Base(args[0])) && len(args) > len(os.Args) &&
		slices.Equal(args[len(args)-len(os.Args):], os.Args)
}

// CheckDetach refuses a detached job that is sure to be killed, and warns of one that may be.
func CheckDetach(needsGPU bool) (warning string, err error) {
	s := Find()
	if s == nil {
		return "", nil
	}
	cause := "this command runs in " + s.Name + ", which kills every job in it when the command ends"
	switch {
	case !s.Brief:
		return cause + "; wait for the job before then, or " + letOut, nil
	case needsGPU && HidesGPUs():
		return "", errors.New(cause + ", and hides /dev/nvidia*; " + letOut)
	case s.Name == container:
		return "", errors.New(cause + "; run the job in the foreground, or in a container that stays")
	}
	return "", errors.New(cause + "; " + letOut + ", or end the same command with gpurun --wait")
}

// Hint names the sandbox as the likely cause of a file or socket that was denied, or is "".
func Hint(err error) string {
	if !errors.Is(err, unix.EROFS) && !errors.Is(err, unix.EPERM) {
		return ""
	}
	s := Find()
	if s == nil || s.Name == container {
		return ""
	}
	return "the likely cause is " + s.Name + "; leave GPURUN_DIR as it is, and " + letOut
}

// An ancestor has two pids if /proc is that of an outer namespace.
type ancestor struct{ pid, innerPID int }

// ancestors leads from this process's parent to its namespace's first process. It
// is empty for one that was brought in from outside, as by docker exec.
func ancestors() []ancestor {
	self, _ := os.Readlink("/proc/self") // without /proc, nothing is known
	pid, _ := strconv.Atoi(self)
	parent, own := readStatus(pid)
	var line []ancestor
	for parent > 0 {
		next, pids := readStatus(parent)
		if len(pids) == 0 || len(pids) != len(own) {
			return nil
		}
		inner, _ := strconv.Atoi(pids[len(pids)-1])
		line = append(line, ancestor{parent, inner})
		if inner == 1 {
			return line
		}
		parent = next
	}
	return nil
}

// readStatus gives a process's parent, and its own pid in each namespace from that of /proc inwards.
func readStatus(pid int) (parent int, pids []string) {
	status, _ := proc.File(pid, "status") // one that has gone has neither
	for line := range strings.Lines(string(status)) {
		switch key, value, _ := strings.Cut(line, ":"); key {
		case "PPid":
			parent, _ = strconv.Atoi(strings.TrimSpace(value))
		case "NSpid":
			pids = strings.Fields(value)
		}
	}
	return parent, pids
}
