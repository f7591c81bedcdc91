package watch

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"gpurun/internal/sys/proc"
	"gpurun/internal/text/display"
)

// load is how hard the machine's CPUs and memory work. A GPU that starves is
// often waiting for them.
type load struct {
	busy                *float64 // since the update before; nil until there have been two
	allTicks, idleTicks int64
	cores               int
	average             string
	totalKiB, unusedKiB int64
}

func (l *load) update() {
	read := func(name string) string {
		text, _ := os.ReadFile("/proc/" + name) // what is missing shows as unknown
		return string(text)
	}
	l.parse(read("stat"), read("meminfo"), read("loadavg"))
}

func (l *load) parse(stat, meminfo, loadavg string) {
	var all, idle int64
	// The fields after the eighth, for guests, are already part of the first two.
	const idleField, waitField, fields = 3, 4, 8
	first, _, _ := strings.Cut(strings.TrimPrefix(stat, "cpu "), "\n")
	for i, field := range strings.Fields(first) {
		ticks, _ := strconv.ParseInt(field, 10, 64)
		if i < fields {
			all += ticks
		}
		if i == idleField || i == waitField {
			idle += ticks
		}
	}
	if l.allTicks > 0 && all > l.allTicks {
		l.busy = new(1 - float64(idle-l.idleTicks)/float64(all-l.allTicks))
	}
	l.allTicks, l.idleTicks, l.cores = all, idle, strings.Count(stat, "\ncpu")
	if unused, found := proc.Figure(meminfo, "MemAvailable:"); found {
		l.totalKiB, _ = proc.Figure(meminfo, "MemTotal:")
		l.unusedKiB = unused
	}
	l.average, _, _ = strings.Cut(loadavg, " ")
}

func (l *load) memory() *float64 { return ratio(new(l.totalKiB-l.unusedKiB), &l.totalKiB) }

func (l *load) String() string {
	if l.totalKiB == 0 || l.average == "" {
		return ""
	}
	return fmt.Sprintf("%s RAM, %d cores, load %s", display.MiB(l.totalKiB>>10), l.cores, display.Text(l.average))
}
