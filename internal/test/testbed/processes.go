package testbed

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
)

const marker = "TESTBED="

// Alive reports whether pid runs. A zombie does not.
func Alive(pid int) bool {
	state := processState(pid)
	return state != "" && state != "Z" && state != "X"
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

// killMarked kills the processes of the chosen Beds, and returns once they are gone.
func killMarked(chosen func(bed string) bool) error {
	var found []int
	// One empty pass proves little: a process in mid-exec shows no environment.
	emptyPasses := 0
	if poll(func() bool {
		found = nil
		entries, _ := os.ReadDir("/proc")
		for _, entry := range entries {
			if pid, err := strconv.Atoi(entry.Name()); err == nil && chosen(bedOf(pid)) {
				found = append(found, pid)
				// Look again once the handle is open, in case the pid was reused.
				if process, err := os.FindProcess(pid); err == nil {
					if chosen(bedOf(pid)) {
						_ = process.Kill()
						_ = os.Remove(fmt.Sprintf("/tmp/gpu_pause.%d.sock", pid)) // all that it can have outside the Bed
					}
					_ = process.Release()
				}
			}
		}
		if emptyPasses++; len(found) > 0 {
			emptyPasses = 0
		}
		return emptyPasses == 2
	}) {
		return nil
	}
	return fmt.Errorf("processes %v outlived SIGKILL", found)
}
