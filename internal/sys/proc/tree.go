package proc

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// All lists the processes that can be seen from here.
func All() []Process {
	var all []Process
	for _, pid := range numbered("/proc") {
		if p, err := Read(pid); err == nil {
			all = append(all, p)
		}
	}
	return all
}

// Children lists the children of all of a process's threads, zombies included.
func Children(pid int) []Process {
	var children []Process
	if _, err := os.Stat("/proc/thread-self/children"); err != nil {
		// This kernel was built without the lists.
		for _, p := range All() {
			if p.Parent == pid {
				children = append(children, p)
			}
		}
		return children
	}
	for _, thread := range Threads(pid) {
		list, _ := File(pid, "task/"+strconv.Itoa(thread)+"/children")
		for word := range strings.FieldsSeq(string(list)) {
			number, _ := strconv.Atoi(word)
			child, err := Read(number)
			if err != nil {
				// hidepid hides a setuid child, which is there all the same.
				child = hidden(number, pid)
			}
			children = append(children, child)
		}
	}
	return children
}

// Threads lists the ids of a process's threads.
func Threads(pid int) []int { return numbered("/proc/" + strconv.Itoa(pid) + "/task") }

func numbered(path string) []int {
	dir, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(-1)
	var numbers []int
	for _, name := range names {
		if n, err := strconv.Atoi(name); err == nil {
			numbers = append(numbers, n)
		}
	}
	return numbers
}

// PIDs lists their numbers.
func PIDs(processes []Process) []int {
	pids := make([]int, len(processes))
	for i, p := range processes {
		pids[i] = p.PID
	}
	return pids
}

// Link reads /proc/PID/name, or gives "".
func Link(pid int, name string) string {
	target, _ := os.Readlink("/proc/" + strconv.Itoa(pid) + "/" + name)
	return target
}

// OpenFiles names what the process has open.
func OpenFiles(pid int) (names []string) {
	for _, fd := range numbered("/proc/" + strconv.Itoa(pid) + "/fd") {
		names = append(names, Link(pid, "fd/"+strconv.Itoa(fd)))
	}
	return names
}

// HasOpen reports whether the process has a descriptor for the file.
func HasOpen(pid int, file os.FileInfo) bool { return len(descriptorsFor(pid, file)) > 0 }

// PassesOn reports whether the process has a descriptor for the file that is not close-on-exec.
func PassesOn(pid int, file os.FileInfo) bool {
	return slices.ContainsFunc(descriptorsFor(pid, file), func(fd int) bool {
		var position, flags int64
		info, _ := os.ReadFile(fmt.Sprintf("/proc/%d/fdinfo/%d", pid, fd))
		_, err := fmt.Sscanf(string(info), "pos: %d\nflags: %o", &position, &flags)
		return err == nil && flags&unix.O_CLOEXEC == 0
	})
}

func descriptorsFor(pid int, file os.FileInfo) []int {
	dir := "/proc/" + strconv.Itoa(pid) + "/fd/"
	return slices.DeleteFunc(numbered(dir), func(fd int) bool {
		// By name first: a stat of some other file could hang on a dead mount.
		target, _ := os.Readlink(dir + strconv.Itoa(fd))
		if filepath.Base(target) != file.Name() {
			return true
		}
		open, err := os.Stat(dir + strconv.Itoa(fd))
		return err != nil || !os.SameFile(open, file)
	})
}

// CloseInherited closes the descriptors past 2 that came from the parent. Go's
// own are told from them by being close-on-exec.
func CloseInherited() {
	for _, fd := range numbered("/proc/self/fd") {
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); fd > 2 && err == nil && flags&unix.FD_CLOEXEC == 0 {
			unix.Close(fd)
		}
	}
}
