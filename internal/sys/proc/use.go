package proc

import (
	"fmt"
	"strings"
	"time"
)

// Figure reads the number after a name at the start of a line.
func Figure(text, name string) (n int64, found bool) {
	_, rest, _ := strings.Cut("\n"+text, "\n"+name)
	line, _, _ := strings.Cut(rest, "\n")
	_, err := fmt.Sscan(line, &n)
	return n, err == nil
}

// Use is the memory that the processes have, with what they share counted once,
// and the CPU time that they and their ended children have taken.
func Use(pids []int) (mib int64, cpu time.Duration) {
	var kib int64
	for _, pid := range pids {
		maps, _ := File(pid, "smaps_rollup") // it may have just gone
		own, _ := Figure(string(maps), "Pss:")
		p, _ := Read(pid)
		kib, cpu = kib+own, cpu+p.CPU()
	}
	return kib >> 10, cpu
}

// OOMKills counts the processes that the kernel has killed for memory, for the
// machine's sake or a cgroup's. It is -1 if the kernel does not say.
func OOMKills() int64 {
	data, _ := slurp("/proc/vmstat")
	if n, found := Figure(string(data), "oom_kill "); found {
		return n
	}
	return -1
}
