package testbed

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"gpurun/internal/sys/proc"
)

const marker = "TESTBED="

// Alive reports whether pid runs. A zombie does not.
func Alive(pid int) bool {
	p, err := proc.Read(pid)
	return err == nil && !p.Dead() // a thread that is still dying may yet read from a pipe
}

// stopped reports whether every thread of pid has stopped.
func stopped(pid int) bool {
	threads, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
	return len(threads) > 0 && !slices.ContainsFunc(threads, func(thread os.DirEntry) bool {
		id, _ := strconv.Atoi(thread.Name())
		return processState(id) != "T"
	})
}

// processState is the letter that ps shows, or "" if there is no such process.
func processState(pid int) string {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	if len(fields) == 0 {
		return ""
	}
	return fields[0]
}

// bedOf returns the directory of the Bed that pid belongs to, if any.
func bedOf(pid int) string {
	environ, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid))
	for variable := range strings.SplitSeq(string(environ), "\x00") {
		if dir, ok := strings.CutPrefix(variable, marker); ok {
			return dir
		}
	}
	return ""
}

// marked lists the processes of the chosen Beds.
func marked(chosen func(bed string) bool) (found []proc.Process) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil && chosen(bedOf(pid)) {
			// Look again after the reading, in case the pid was reused.
			if p, err := proc.Read(pid); err == nil && chosen(bedOf(pid)) {
				found = append(found, p)
			}
		}
	}
	return found
}

// Process returns the live process with this pid, and fails the test unless it is the Bed's:
// a stale pid file must not cost a stranger's process its life.
func (b *Bed) Process(pid int) proc.Process {
	b.t.Helper()
	p, err := proc.Read(pid)
	// A process in mid-exec shows no environment.
	if err != nil || pid <= 1 || !poll(func() bool { return !Alive(pid) || bedOf(pid) == b.Dir }) || !Alive(pid) {
		b.t.Fatalf("pid %d is not a live process of this test", pid)
	}
	return p
}

// killMarked kills the processes of the chosen Beds, and returns once they are gone.
func killMarked(chosen func(bed string) bool) error {
	var found []proc.Process
	// One empty pass proves little: a process in mid-exec shows no environment.
	emptyPasses := 0
	if poll(func() bool {
		found = marked(chosen)
		for _, p := range found {
			removePauseSocket(p.PID)
			_ = p.Signal(unix.SIGKILL) // it may have just gone
		}
		emptyPasses++
		if len(found) > 0 {
			emptyPasses = 0
		}
		return emptyPasses == 2
	}) {
		return nil
	}
	return fmt.Errorf("processes %v outlived SIGKILL", proc.PIDs(found))
}

// removePauseSocket removes all that a process can have outside its Bed. It must have
// the socket open, since one in another pid namespace may have the same pid.
func removePauseSocket(pid int) {
	path := fmt.Sprintf("/tmp/gpu_pause.%d.sock", pid)
	if _, err := os.Lstat(path); err != nil {
		return
	}
	open := proc.OpenFiles(pid)
	sockets, _ := proc.File(pid, "net/unix")
	for line := range strings.Lines(string(sockets)) {
		const inode, name = 6, 7
		if f := strings.Fields(line); len(f) > name && f[name] == path && slices.Contains(open, "socket:["+f[inode]+"]") {
			_ = os.Remove(path)
		}
	}
}
