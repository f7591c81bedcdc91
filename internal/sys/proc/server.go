package proc

import (
	"slices"
	"strings"
)

// Server picks programs that a task starts by the way, and that go on to serve
// the rest of the user's work.
func (p Process) Server() bool {
	switch p.Name {
	case "tmux: server", "screen", "SCREEN", "ssh-agent", "gpg-agent", "dirmngr", "keyboxd", "scdaemon":
		return true
	case "podman pause": // which keeps the namespaces of all a user's rootless containers
		return true
	case "catatonit": // the same, with newer Podman
		return slices.Contains(Args(p.PID), "-P")
	case "ssh":
		return strings.Contains(strings.Join(Args(p.PID), " "), "[mux]")
	}
	return false
}

// InServer reports whether the process is, or runs under, a server that began no
// earlier than since, in clock ticks.
func (p Process) InServer(since int64) bool {
	for err := error(nil); err == nil && p.Start >= since; p, err = Read(p.Parent) {
		if p.Server() {
			return true
		}
	}
	return false
}

// Filter picks, by its name, a program that only passes on what another prints.
func Filter(name string) bool {
	switch name {
	case "tee", "cat", "grep", "egrep", "rg", "sed", "awk", "gawk", "mawk", "cut", "tr", "ts", "nl", "fold",
		"sort", "uniq", "wc", "tail", "jq", "gzip", "zstd", "xz", "logger":
		return true
	}
	return false
}

// Monitor picks, by its name, a program that only shows how other work is going.
func Monitor(name string) bool {
	switch name {
	case "nvidia-smi", "gpustat", "nvitop", "nvtop", "dcgmi", "tensorboard", "top", "htop", "vmstat", "iostat":
		return true
	}
	return false
}

// Glue picks, by its name, what a script puts around a monitor.
func Glue(name string) bool {
	switch name {
	case "sh", "bash", "dash", "zsh", "sleep", "watch", "timeout", "date", "free", "head":
		return true
	}
	return Filter(name)
}
