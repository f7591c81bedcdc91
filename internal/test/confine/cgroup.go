package confine

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"gpurun/internal/sys/proc"
)

const (
	cgroupRoot = "/sys/fs/cgroup"
	cgroupName = "gpurun-test-%d-%d" // the outer process's pid and start time
)

// A controller names the files of one cap.
type controller struct {
	limit, usage string
	cache        string // the line of memory.stat for what is given up on demand
	events, met  string // the file and line that count how often the cap was met
}

var controllers = []controller{
	{limit: "pids.max", usage: "pids.current", events: "pids.events", met: "max "},
	{"memory.max", "memory.current", "inactive_file ", "memory.events", "oom_kill "},                              // v2
	{"memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file ", "memory.oom_control", "oom_kill "}, // v1
}

func (c controller) countsThreads() bool { return c.cache == "" }

// ownCgroups lists the directories of this process's cgroups that could cap threads or memory.
func ownCgroups() (dirs []string) {
	for line := range strings.Lines(text("/proc/self/cgroup")) {
		_, rest, _ := strings.Cut(strings.TrimSpace(line), ":")
		kind, path, _ := strings.Cut(rest, ":")
		if kind != "" && kind != "pids" && kind != "memory" {
			continue
		}
		// In a container the path may lead nowhere, or to another cgroup.
		dir := filepath.Join(cgroupRoot, kind, path)
		if slices.Contains(strings.Fields(text(dir+"/cgroup.procs")), strconv.Itoa(os.Getpid())) {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

// makeCgroups makes capped cgroups beneath our own, whose limits so go on binding. It changes
// none that exists, so under v2 there are caps only where ours hands its controllers down.
func makeCgroups(threads, memory int64) (made []string) {
	self, err := proc.Read(os.Getpid())
	if err != nil {
		return nil
	}
	for _, parent := range ownCgroups() {
		removeStale(parent)
		dir := filepath.Join(parent, fmt.Sprintf(cgroupName, self.PID, self.Start))
		if os.Mkdir(dir, 0o755) != nil {
			continue
		}
		if setCaps(dir, threads, memory) {
			made = append(made, dir)
		} else {
			removeCgroups([]string{dir})
		}
	}
	return made
}

func setCaps(dir string, threads, memory int64) (capped bool) {
	for _, c := range controllers {
		limit := memory
		if c.countsThreads() {
			limit = threads
		}
		err := set(dir+"/"+c.limit, strconv.FormatInt(limit, 10))
		capped = capped || err == nil
	}
	return capped
}

// removeStale clears what is left when both the outer process and init were killed.
func removeStale(parent string) {
	entries, _ := os.ReadDir(parent)
	for _, entry := range entries {
		var pid int
		var start int64
		if _, err := fmt.Sscanf(entry.Name(), cgroupName, &pid, &start); err == nil && !proc.Alive(pid, start) {
			removeCgroups([]string{filepath.Join(parent, entry.Name())})
		}
	}
}

// removeCgroups can do no harm: the kernel removes only those that are empty.
func removeCgroups(dirs []string) {
	for _, dir := range dirs {
		nested, _ := fs.Glob(os.DirFS(dir), strings.ReplaceAll(cgroupName, "%d", "*"))
		for _, name := range nested {
			removeCgroups([]string{filepath.Join(dir, name)})
		}
		_ = os.Remove(dir)
	}
}

// capsMet explains failures that would otherwise be a riddle.
func capsMet(dirs []string) (words []string) {
	for _, dir := range dirs {
		for _, c := range controllers {
			if times, _ := proc.Figure(text(dir+"/"+c.events), c.met); times > 0 {
				words = append(words, fmt.Sprintf("the cap %s = %d was met %d times", c.limit, number(dir+"/"+c.limit), times))
			}
		}
	}
	return words
}

func text(path string) string {
	data, _ := os.ReadFile(path) // a missing file sets no limit
	return string(data)
}

// number takes "max", and a missing file, for no limit.
func number(path string) int64 {
	n, err := strconv.ParseInt(strings.TrimSpace(text(path)), 10, 64)
	if err != nil {
		return math.MaxInt64
	}
	return n
}

// set writes to one of the kernel's files, and never makes one.
func set(path, value string) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteString(value)
	return errors.Join(err, file.Close())
}
