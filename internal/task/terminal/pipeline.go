package terminal

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/sys/proc"
)

// pipeline is what the front knows of the programs that read its output. The
// terminal sends Ctrl-C to them all, so a mere warning would kill a tee, and
// then the task. If they are all filters, which want no keys, the front takes
// the keyboard and keeps Ctrl-C to itself.
type pipeline struct {
	filters []proc.Process
	looks   int
}

// The shell may still be starting the rest of the pipeline, so we look more than once.
const maxLooks = 12

// pagerStart is how long a pager may take to open the terminal.
const pagerStart = 300 * time.Millisecond

func (f *front) lookForFilters() {
	if slices.ContainsFunc(f.filters, wantsKeys) {
		f.filters = nil // it has started a pager
	}
	f.looks++
	if f.looks > maxLooks || !f.controlling {
		return
	}
	var peers []proc.Process
	for fd := 1; fd <= 2; fd++ {
		pipe := pipeAt(os.Getpid(), fd)
		if pipe == "" {
			continue
		}
		if peers == nil {
			peers = groupMembers()
		}
		readers := readersOf(pipe, peers)
		if slices.ContainsFunc(readers, wantsKeys) {
			continue
		}
		if slices.ContainsFunc(readers, mayYetWantKeys) {
			f.looks--
			return
		}
		if readers != nil {
			f.filters = readers
			post(f.socket, filterFound, fmt.Sprint(f.filters[0].PID, f.filters[0].Start, fd))
			f.looks = maxLooks
			return
		}
	}
}

// groupMembers costs one cheap system call for each other process of the machine.
func groupMembers() (members []proc.Process) {
	entries, _ := os.ReadDir("/proc")
	ours := unix.Getpgrp()
	for _, entry := range entries {
		pid, _ := strconv.Atoi(entry.Name())
		if group, _ := unix.Getpgid(pid); pid > 0 && group == ours {
			if p, err := proc.Read(pid); err == nil {
				members = append(members, p)
			}
		}
	}
	return members
}

// readersOf follows a pipe to its end. It returns nil if a reader is not among the peers.
func readersOf(pipe string, peers []proc.Process) (readers []proc.Process) {
	for pipe != "" && len(readers) < len(peers) {
		i := slices.IndexFunc(peers, func(p proc.Process) bool { return pipeAt(p.PID, 0) == pipe })
		if i < 0 {
			return nil
		}
		readers = append(readers, peers[i])
		pipe = pipeAt(peers[i].PID, 1)
	}
	return readers
}

// wantsKeys picks a reader that has opened the terminal for itself, or has a child that has.
// `more` opens nothing: it reads keys from its standard error.
func wantsKeys(reader proc.Process) bool {
	if proc.Filter(reader.Name) {
		return false
	}
	isTerminal := func(file string) bool {
		return strings.HasPrefix(file, "/dev/tty") || strings.HasPrefix(file, "/dev/pts/")
	}
	count := func(files ...string) int {
		return len(slices.DeleteFunc(files, func(file string) bool { return !isTerminal(file) }))
	}
	opened := count(proc.OpenFiles(reader.PID)...) > count(proc.Link(reader.PID, "fd/1"), proc.Link(reader.PID, "fd/2"))
	return opened || reader.Name == "more" || slices.ContainsFunc(proc.Children(reader.PID), wantsKeys)
}

func mayYetWantKeys(reader proc.Process) bool {
	return !proc.Filter(reader.Name) && (reader.Age() < pagerStart || reader.Busy())
}

func pipeAt(pid, fd int) string {
	target, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/%d", pid, fd))
	if !strings.HasPrefix(target, "pipe:") {
		return ""
	}
	return target
}

// interruptShell stops a loop in the shells that judge a pipeline by its last
// program alone. That is a filter, which we have let end in peace.
func (f *front) interruptShell() {
	shell, err := proc.Read(os.Getppid())
	if err == nil && len(f.filters) > 0 && shell.Group != unix.Getpgrp() && (shell.Name == "zsh" || shell.Name == "dash") {
		_ = shell.Signal(unix.SIGINT) // it may have just gone
	}
}

// awaitFilters lets the filters write out their last lines.
func (f *front) awaitFilters(timeout time.Duration) {
	// While the task or a calling script holds the pipe they do not end, and it
	// is enough that they have nothing left to do.
	calm := 0
	for limit := time.Now().Add(timeout); calm < 20 && time.Now().Before(limit); time.Sleep(5 * time.Millisecond) {
		alive := slices.DeleteFunc(slices.Clone(f.filters), func(p proc.Process) bool { return !proc.Alive(p.PID, p.Start) })
		if len(alive) == 0 {
			return
		}
		calm++
		if slices.ContainsFunc(alive, func(p proc.Process) bool { return !proc.Sleeping(p.PID) }) {
			calm = 0
		}
	}
}

// awaitReaping lets the shell collect the filters that have ended. If bash finds
// one of them after us, it takes the Ctrl-C for handled, and goes on.
func (f *front) awaitReaping() {
	uncollected := func(filter proc.Process) bool {
		p, err := proc.Read(filter.PID)
		return err == nil && p.Start == filter.Start && p.Dying()
	}
	for limit := time.Now().Add(2 * time.Second); slices.ContainsFunc(f.filters, uncollected) && time.Now().Before(limit); {
		time.Sleep(time.Millisecond)
	}
}
