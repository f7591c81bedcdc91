package doctor

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"gpurun/internal/pool/queue"
)

// A place is where a path really lies, whichever mounts lead to it.
type place struct {
	device, path string
	mountPoint   string
	fileSystem   string
}

// locate reads a mountinfo file. The last mount over a path hides the earlier ones.
func locate(mountinfo, path string) (p place) {
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`).Replace
	for line := range strings.Lines(mountinfo) {
		before, after, _ := strings.Cut(line, " - ")
		fields := strings.Fields(before)
		if len(fields) < 5 {
			continue
		}
		point := unescape(fields[4])
		below, covers := strings.CutPrefix(path+"/", strings.TrimSuffix(point, "/")+"/")
		if covers && len(point) >= len(p.mountPoint) {
			p = place{device: fields[2], path: filepath.Join(unescape(fields[3]), below), mountPoint: point}
			p.fileSystem, _, _ = strings.Cut(after, " ")
		}
	}
	return p
}

// checkPrivateTmp looks, on the system at root, for signs that others have
// another directory under this name, and so another queue for the same GPUs.
func checkPrivateTmp(root string, paths queue.Paths) Finding {
	const check = "private-tmp"
	view := func(pid string) place {
		mountinfo, _ := os.ReadFile(filepath.Join(root, "proc", pid, "mountinfo")) // hidepid hides that of pid 1
		return locate(string(mountinfo), paths.Live)
	}
	mine, machine := view("self"), view("1")
	level := Problem
	if paths.Custom {
		level = Warning // a pool of one's own may be what is wanted
	}
	dirs := slices.Compact([]string{paths.Live, paths.Lasting})
	var volumes []string
	for _, dir := range dirs {
		volumes = append(volumes, dir+":"+dir)
	}
	inContainer := exists(filepath.Join(root, ".dockerenv")) || exists(filepath.Join(root, "run/.containerenv"))
	switch {
	case strings.Contains(mine.path, "/systemd-private-"):
		return found(check, level, "this service has a /tmp of its own, so %s is a second queue for the same GPUs", paths.Live).
			so("add BindPaths=%s to its unit, or set PrivateTmp=no", strings.Join(dirs, " "))
	case machine.device != "" && mine.device != "" && (mine.device != machine.device || mine.path != machine.path):
		return found(check, level, "%s here is not the machine's, so it is a second queue for the same GPUs", paths.Live).
			so("mount the machine's %s here, or have everyone set GPURUN_DIR to one directory outside /tmp", paths.Live)
	case inContainer && (mine.mountPoint == "/" ||
		mine.fileSystem == "tmpfs" && mine.mountPoint == "/tmp" && mine.path == strings.TrimPrefix(paths.Live, "/tmp")):
		return found(check, Warning, "%s belongs to this container, so jobs outside it are in another queue", paths.Live).
			so("if they share these GPUs, start it with -v %s", strings.Join(volumes, " -v "))
	}
	return fine(check, "no sign that others see another %s", paths.Live)
}
