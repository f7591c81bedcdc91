package scope

import (
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// A cgroup is where a process is in each hierarchy, as /proc/PID/cgroup has it.
type cgroup string

// cgroupOf is "" for a process that has gone.
func cgroupOf(process string) cgroup {
	text, _ := os.ReadFile("/proc/" + process + "/cgroup")
	return cgroup(text)
}

func (c cgroup) has(pid int) bool { return cgroupOf(strconv.Itoa(pid)) == c }

// paths is by the names of the controllers, which are "" in version 2.
func (c cgroup) paths() map[string]string {
	paths := map[string]string{}
	for line := range strings.Lines(string(c)) {
		if fields := strings.SplitN(strings.TrimSpace(line), ":", 3); len(fields) == 3 {
			paths[fields[1]] = fields[2]
		}
	}
	return paths
}

const slice = "app.slice"

func userSlice(uid int) string { return fmt.Sprintf("/user.slice/user-%d.slice", uid) }

// destination is the cgroup that holds the user's scopes.
func destination(uid int) string {
	return fmt.Sprintf("%s/user@%d.service/%s", userSlice(uid), uid, slice)
}

// logins are the units in which a person's commands land by default. Any other may be there to
// confine them: a container's, a snap's, a service's. In a scope of ours they are safe already.
var logins = []string{
	"session-*.scope", "run-*.scope", "tmux-spawn-*.scope", "vte-spawn-*.scope", "ptyxis-spawn-*.scope", "app-*.scope",
	"gpurun-restore*.service",
}

func (c cgroup) isLogin(uid int) bool {
	paths := c.paths()
	own := paths[""]
	for _, other := range paths {
		if !strings.HasPrefix(own+"/", strings.TrimSuffix(other, "/")+"/") {
			return false // a controller of version 1 has it elsewhere, as under Slurm
		}
	}
	unit := path.Base(own)
	matches := func(pattern string) bool {
		matched, _ := path.Match(pattern, unit) // the patterns are sound
		return matched
	}
	return strings.HasPrefix(own, userSlice(uid)+"/") && slices.ContainsFunc(logins, matches) && !matches("app-flatpak-*")
}

// unlimited is what the files of a cgroup hold while nobody has set a limit. A missing file sets none.
var unlimited = map[string][]string{
	"memory.max": {"max"}, "memory.high": {"max"}, "memory.swap.max": {"max"},
	"cpu.max": {"max"}, "cpu.weight": {"100"}, "cpuset.cpus": nil, "cpuset.mems": nil, "io.max": nil,
	"pids.max": {"max"},

	// Version 1. The figure depends on the size of a page.
	"memory.limit_in_bytes": {"9223372036854771712", "9223372036854710272"}, "cpu.cfs_quota_us": {"-1"},
}

// confines reports whether a move would take a process out of a limit, or under one, on the system
// at root. Every unit gets defaultTasks as its limit on processes, so that is nobody's wish.
func (c cgroup) confines(root string, uid int, defaultTasks string) bool {
	paths := c.paths()
	for _, dir := range unshared(paths[""], destination(uid)) {
		for controllers := range paths {
			if limited(filepath.Join(root, "sys/fs/cgroup", controllers, dir), defaultTasks) {
				return true
			}
		}
	}
	// Limits on devices and addresses do not show in a cgroup's files.
	unit := path.Base(paths[""])
	for _, pattern := range []string{"*/systemd/system/session-.scope.d", "*/systemd/system.control/" + unit + ".d"} {
		found, _ := filepath.Glob(filepath.Join(root, pattern, "*.conf"))
		if found != nil && strings.HasPrefix(unit, "session-") {
			return true
		}
	}
	return false
}

func limited(dir, defaultTasks string) bool {
	for file, values := range unlimited {
		text, _ := os.ReadFile(filepath.Join(dir, file))
		words := strings.Fields(string(text))
		if len(words) > 0 && !slices.Contains(values, words[0]) && (file != "pids.max" || words[0] != defaultTasks) {
			return true
		}
	}
	return false
}

// unshared lists the cgroups that hold one of the two and not the other.
func unshared(a, b string) (dirs []string) {
	for a != b {
		if len(a) < len(b) {
			a, b = b, a
		}
		dirs, a = append(dirs, a), path.Dir(a)
	}
	return dirs
}

// members lists the processes of this user's scopes whose names match the pattern.
func members(pattern string) (pids []int) {
	for _, mount := range []string{"/sys/fs/cgroup", "/sys/fs/cgroup/unified"} {
		files, _ := filepath.Glob(mount + destination(os.Geteuid()) + "/" + pattern + "/cgroup.procs")
		for _, file := range files {
			text, _ := os.ReadFile(file) // the scope may have just ended
			for word := range strings.FieldsSeq(string(text)) {
				if pid, _ := strconv.Atoi(word); pid > 0 {
					pids = append(pids, pid)
				}
			}
		}
	}
	return pids
}
