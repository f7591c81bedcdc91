package main

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"gpurun/internal/sys/proc"
)

// processes lists all that the tool has running, servers included, but not its tasks.
func (t *tool) processes() []int {
	var pids []int
	for _, child := range proc.Children(os.Getpid()) {
		if proc.Getenv(child.PID, marker) == t.dir {
			pids = append(pids, tree(child.PID)...)
		}
	}
	return pids
}

// tree lists a wrapper and its descendants, but not its tasks.
func tree(pid int) []int {
	pids := []int{pid}
	for _, p := range descendants(pid) {
		if p.Name != taskName && !p.Dead() {
			pids = append(pids, p.PID)
		}
	}
	return pids
}

func threads(pid int) []string {
	entries, _ := os.ReadDir("/proc/" + strconv.Itoa(pid) + "/task")
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name()
	}
	return names
}

// cpuTime comes from schedstat, since stat counts in ticks of 10 ms.
func cpuTime(pids []int) (total time.Duration, err error) {
	for _, pid := range pids {
		for _, thread := range threads(pid) {
			data, _ := proc.File(pid, "task/"+thread+"/schedstat")
			var ran time.Duration
			if _, err := fmt.Sscan(string(data), &ran); err == nil {
				total += ran
			}
		}
	}
	if total == 0 {
		return 0, fmt.Errorf("found no CPU time for %d processes; this needs /proc/PID/schedstat", len(pids))
	}
	return total, nil
}

// memoryMiB adds up one field of smaps_rollup, such as "Pss".
func memoryMiB(field string, pids []int) (float64, error) {
	var total float64
	for _, pid := range pids {
		data, _ := proc.File(pid, "smaps_rollup")
		_, rest, _ := strings.Cut(string(data), "\n"+field+":")
		var kiB float64
		if _, err := fmt.Sscan(rest, &kiB); err != nil {
			return 0, fmt.Errorf("cannot read %s in /proc/%d/smaps_rollup", field, pid)
		}
		total += kiB / 1024
	}
	return total, nil
}

// awaitAsleep waits until none of a process's threads has anything to do.
func awaitAsleep(pid int) error {
	return await("a new job to settle", func() (bool, error) {
		if p, err := proc.Read(pid); err != nil || p.Dead() {
			return false, fmt.Errorf("pid %d ended before its turn", pid)
		}
		for _, thread := range threads(pid) {
			if id, _ := strconv.Atoi(thread); !proc.Sleeping(id) {
				return false, nil
			}
		}
		return true, nil
	})
}

// settling is how long a job has to get over its start before it counts as waiting.
const settling = 5 * time.Second

// restingCPU lets the tools settle, then watches them all for the same
// time. It returns the milliseconds that each used in 10 s.
func (b *bench) restingCPU(tools []*tool, window time.Duration) ([]float64, error) {
	share := float64(b.scaled(10)) / 10
	time.Sleep(time.Duration(share * float64(settling)))
	used := make([]float64, len(tools))
	add := func(sign float64) error {
		for i, t := range tools {
			total, err := cpuTime(t.processes())
			if err != nil {
				return t.failure(err)
			}
			used[i] += sign * milliseconds(total) / share / window.Seconds() * 10
		}
		return nil
	}
	if err := add(-1); err != nil {
		return nil, err
	}
	time.Sleep(time.Duration(share * float64(window)))
	return used, add(+1)
}
