package scope

import (
	"os"
	"os/signal"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/sys/proc"
)

// An Anchor is a supervisor that stays in the login for the sake of what tasks leave
// in their scopes, such as jobs that they have detached, or a tmux server. With the login's
// last process the user's manager would end, and kill them. Nor would they hear a shutdown.
type Anchor struct {
	makers     []int
	terminated chan os.Signal
}

// NewAnchor is for the scopes that this process or its parent will make.
func NewAnchor() *Anchor {
	a := &Anchor{makers: []int{os.Getpid(), os.Getppid()}, terminated: make(chan os.Signal, 1)}
	if !signal.Ignored(unix.SIGTERM) {
		signal.Notify(a.terminated, unix.SIGTERM)
	}
	return a
}

// Stay returns when the scopes are empty. After a SIGTERM it signals what is in them as
// systemd would have, but leaves a task to the gpurun that it is under.
func (a *Anchor) Stay() {
	terminated, signalled := false, map[int]bool{}
	for {
		var left []int
		for _, maker := range a.makers {
			left = append(left, members(nameOf(maker, "*"))...)
		}
		if len(left) == 0 {
			return
		}
		for _, pid := range left {
			p, err := proc.Read(pid)
			if terminated && err == nil && !signalled[pid] && !underGpurun(p, left) {
				signalled[pid] = true
				_, _ = p.Signal(unix.SIGTERM), p.Signal(unix.SIGHUP) // it may have just gone
			}
		}
		select {
		case <-a.terminated:
			terminated = true
		case <-time.After(2 * time.Second):
		}
		_, _ = unix.Wait4(-1, nil, unix.WNOHANG, nil) // a subreaper inherits them
	}
}

func underGpurun(p proc.Process, among []int) bool {
	for slices.Contains(among, p.Parent) {
		p, _ = proc.Read(p.Parent) // one that has gone has no parent
		if strings.HasPrefix(p.Name, "gpurun") || p.Name == "job-supervisor" {
			return true
		}
	}
	return false
}
