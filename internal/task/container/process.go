package container

import (
	"slices"
	"strings"

	"gpurun/internal/sys/proc"
)

// Contains reports whether a process is in a container other than our own.
func Contains(pid int) bool { return len(namespacePIDs(pid)) > 1 }

// namespacePIDs has the process's number in each pid namespace, from ours inwards.
func namespacePIDs(pid int) []string {
	status, _ := proc.File(pid, "status")
	_, pids, _ := strings.Cut(string(status), "\nNSpid:")
	pids, _, _ = strings.Cut(pids, "\n")
	return strings.Fields(pids)
}

// IDsOf lists the ids that a process's cgroup is named after. Anybody may read those.
func IDsOf(pid int) []string {
	cgroup, _ := proc.File(pid, "cgroup")
	parts := strings.FieldsFunc(string(cgroup), func(r rune) bool { return strings.ContainsRune("/-.:\n", r) })
	return slices.DeleteFunc(parts, func(part string) bool { return !isID(part) })
}

// firstProcess checks the engine's word, since a daemon's pids may be those of another machine.
// Rootless Podman may make no cgroup, but the process is then under conmon.
func firstProcess(i inspection) (p proc.Process, visible bool) {
	p, err := proc.Read(i.State.PID)
	monitored := isMonitor(p.Parent) && slices.Contains(proc.Args(p.Parent), i.ID)
	if err != nil || !monitored && !slices.Contains(IDsOf(p.PID), i.ID) {
		return proc.Process{}, false
	}
	return p, true
}

func isMonitor(pid int) bool {
	p, err := proc.Read(pid)
	return err == nil && p.Name == "conmon"
}

// family lists a process and all below it, parents first.
func family(top proc.Process) (all []proc.Process) {
	now, err := proc.Read(top.PID)
	if err != nil || now.Start != top.Start {
		return nil
	}
	for next := []proc.Process{now}; len(next) > 0; next = next[1:] {
		if !next[0].Dead() {
			all, next = append(all, next[0]), append(next, proc.Children(next[0].PID)...)
		}
	}
	return all
}

// isClient picks a process that would pass a signal on to a container, as `timeout 1h docker run` does.
func isClient(pid int) bool {
	args := proc.Args(pid)
	verb := read(args).verb
	if verb == "" && len(args) > 1 {
		verb = read(args[1:]).verb // a client that is a script comes after its interpreter
	}
	return verb == "run" || verb == "start" || verb == "attach"
}

// helpers are what Podman starts beside a container. The engine hangs if they are killed first.
var helpers = []string{"conmon", "slirp4netns", "pasta", "pasta.avx2", "rootlessport", "aardvark-dns", "fuse-overlayfs"}

// waiterVariable marks a process that waits for a container on gpurun's behalf.
const waiterVariable = "GPURUN_WAITS_FOR"
