package doctor

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// checkLogout reads logind's files on the system at root. Asking logind itself
// would need D-Bus.
func checkLogout(root, user string, autostart bool) Finding {
	const check = "logout"
	if !exists(filepath.Join(root, "run/systemd/system")) {
		return fine(check, "systemd is not running, so logging out kills nothing")
	}
	cgroup, _ := os.ReadFile(filepath.Join(root, "proc/self/cgroup")) // with none, we are in no unit
	underManager := strings.Contains(string(cgroup), "/user@")
	lingers := exists(filepath.Join(root, "var/lib/systemd/linger", user))
	switch {
	case underManager && !lingers:
		return found(check, Warning,
			"this shell runs under your systemd user manager, which stops its jobs when your last session ends").
			so("loginctl enable-linger %s", user)
	case !underManager && readLogind(root).kills(user):
		return found(check, Warning,
			"KillUserProcesses is on, so logging out stops your jobs as a shutdown would, detached or in tmux").
			so("set KillUserProcesses=no in /etc/systemd/logind.conf; or run loginctl enable-linger %s, and start "+
				"jobs with systemd-run --user --scope gpurun ...", user)
	case autostart && !lingers:
		return found(check, Warning, "jobs that --autostart has restored are stopped when your last session ends").
			so("loginctl enable-linger %s", user)
	}
	return fine(check, "jobs run on after you log out")
}

type logind struct {
	killing        bool
	only, excluded []string
	excludes       bool // the default, root, has been replaced
}

func readLogind(root string) (l logind) {
	var main string
	dropIns := map[string]string{}
	for _, dir := range []string{"usr/lib", "usr/local/lib", "run", "etc"} {
		path := filepath.Join(root, dir, "systemd/logind.conf")
		if exists(path) {
			main = path
		}
		entries, _ := os.ReadDir(path + ".d") // most are missing
		for _, entry := range entries {
			if strings.HasSuffix(entry.Name(), ".conf") {
				dropIns[entry.Name()] = filepath.Join(path+".d", entry.Name())
			}
		}
	}
	text, _ := os.ReadFile(main)
	// The default is compiled in, and the file as shipped shows it in a comment.
	l.killing = strings.Contains(string(text), "\n#KillUserProcesses=yes")
	l.read(string(text))
	for _, name := range slices.Sorted(maps.Keys(dropIns)) {
		text, _ := os.ReadFile(dropIns[name])
		l.read(string(text))
	}
	return l
}

func (l *logind) read(text string) {
	extend := func(list []string, value string) []string {
		if value == "" {
			return nil
		}
		return append(list, strings.Fields(value)...)
	}
	for line := range strings.Lines(text) {
		key, value, _ := strings.Cut(line, "=")
		value = strings.TrimSpace(value)
		switch strings.TrimSpace(key) {
		case "KillUserProcesses":
			l.killing = slices.Contains([]string{"1", "y", "yes", "t", "true", "on"}, strings.ToLower(value))
		case "KillOnlyUsers":
			l.only = extend(l.only, value)
		case "KillExcludeUsers":
			l.excluded, l.excludes = extend(l.excluded, value), true
		}
	}
}

func (l logind) kills(user string) bool {
	switch {
	case slices.Contains(l.excluded, user) || !l.excludes && user == "root":
		return false
	case l.only != nil:
		return slices.Contains(l.only, user)
	}
	return l.killing
}
