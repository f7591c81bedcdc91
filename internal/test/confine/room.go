package confine

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"gpurun/internal/sys/proc"
)

// Room returns an error, with the figures, unless so many more threads and MiB of
// memory fit under each limit of the machine, the user and the cgroups around us.
func Room(threads, mib int64) error {
	var short []string
	fit := func(need, free int64, unit, limit string) {
		if need > free {
			short = append(short, fmt.Sprintf("it needs %d %s, and %s leaves %d", need, unit, limit, max(free, 0)))
		}
	}
	fit(mib, memoryFigure("MemAvailable:")>>20, "MiB", "the machine's available memory")
	fit(threads, threadLimit()-machineThreads(), "threads", "kernel.pid_max or kernel.threads-max")
	var limit unix.Rlimit
	if os.Getuid() != 0 && unix.Getrlimit(unix.RLIMIT_NPROC, &limit) == nil { // it does not bind root
		fit(threads, int64(min(limit.Cur, math.MaxInt64))-userThreads(), "threads", "ulimit -u")
	}
	for _, own := range ownCgroups() {
		for dir := own; strings.HasPrefix(dir, cgroupRoot); dir = filepath.Dir(dir) {
			for _, c := range controllers {
				if c.countsThreads() {
					fit(threads, c.free(dir), "threads", dir+"/"+c.limit)
				} else {
					fit(mib, c.free(dir)>>20, "MiB", dir+"/"+c.limit)
				}
			}
		}
	}
	if len(short) > 0 {
		return errors.New(strings.Join(short, "; "))
	}
	return nil
}

func (c controller) free(dir string) int64 {
	limit, used := number(dir+"/"+c.limit), number(dir+"/"+c.usage)
	if limit == math.MaxInt64 {
		return limit
	}
	if !c.countsThreads() {
		cache, _ := proc.Figure(text(dir+"/memory.stat"), c.cache)
		used = max(used-cache, 0)
	}
	return limit - used
}

// memoryFigure is a line of /proc/meminfo, in bytes.
func memoryFigure(name string) int64 {
	kib, found := proc.Figure(text("/proc/meminfo"), name)
	if !found {
		return math.MaxInt64
	}
	return kib << 10
}

// threadLimit counts pids too, since each thread takes one.
func threadLimit() int64 {
	if outside := inherited().Threads; outside > 0 {
		return outside
	}
	return min(number("/proc/sys/kernel/pid_max"), number("/proc/sys/kernel/threads-max"))
}

// machineThreads includes those of other pid namespaces.
func machineThreads() int64 {
	_, after, _ := strings.Cut(text("/proc/loadavg"), "/")
	n, _ := proc.Figure(after, "")
	return n
}

func userThreads() (sum int64) {
	for _, p := range proc.All() {
		if uid, known := proc.Owner(p.PID); known && uid == os.Getuid() {
			status, _ := proc.File(p.PID, "status") // it may have just gone
			n, _ := proc.Figure(string(status), "Threads:")
			sum += n
		}
	}
	return sum
}
