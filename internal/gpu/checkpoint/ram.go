package checkpoint

import (
	"fmt"
	"math"
	"os"
	"os/exec"
	"path"
	"strconv"
	"strings"
	"time"

	"gpurun/internal/gpu"
	"gpurun/internal/sys/proc"
)

// spareMiB is the RAM that a checkpoint must leave to everybody else.
const spareMiB = 256

// checkRAM refuses a checkpoint that would bring on the out-of-memory killer.
func checkRAM(pids []int, limit time.Duration) error {
	if len(pids) == 0 {
		return nil
	}
	// If the driver gives no figure, all that we can ask for is the spare.
	apps, _ := gpu.Run(exec.Command("nvidia-smi", "--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits"),
		limit)
	need := int64(spareMiB)
	for _, pid := range pids {
		for line := range strings.Lines(apps) {
			used, _ := proc.Figure(line, strconv.Itoa(pid)+",")
			need += used
		}
	}
	if free := freeMiB("/", pids[0]); free < need {
		return fmt.Errorf("a checkpoint needs %d MiB of RAM, and only %d MiB is free for this job", need, free)
	}
	return nil
}

// freeMiB is the least room that the machine, or any cgroup (v2) around the
// process, has left. The page cache counts as room.
func freeMiB(root string, pid int) int64 {
	read := func(name ...string) string {
		data, _ := os.ReadFile(path.Join(root, path.Join(name...)))
		return string(data)
	}
	free := int64(math.MaxInt64)
	if kib, ok := proc.Figure(read("proc/meminfo"), "MemAvailable:"); ok {
		free = kib >> 10
	}
	for line := range strings.Lines(read("proc", strconv.Itoa(pid), "cgroup")) {
		group, unified := strings.CutPrefix(strings.TrimSpace(line), "0::/")
		if !unified {
			continue
		}
		for dir := path.Join("sys/fs/cgroup", path.Clean("/"+group)); dir != "sys/fs"; dir = path.Dir(dir) {
			if most, ok := proc.Figure(read(dir, "memory.max"), ""); ok {
				used, _ := proc.Figure(read(dir, "memory.current"), "")
				stat := read(dir, "memory.stat")
				active, _ := proc.Figure(stat, "active_file ")
				inactive, _ := proc.Figure(stat, "inactive_file ")
				free = min(free, max(most-used+active+inactive, 0)>>20)
			}
		}
	}
	return free
}
