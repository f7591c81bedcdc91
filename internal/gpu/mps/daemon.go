package mps

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/sys/atomicfile"
	"gpurun/internal/sys/proc"
)

const (
	askLimit  = 4 * time.Second
	quitLimit = 3 * time.Second
	killLimit = 2 * time.Second
)

// daemon is the record in a home. The guardian completes it, and whoever ends the daemon marks it.
type daemon struct {
	Program string
	Devices string
	Failure string // why no job may join any more

	// Set once it has started. It leads a process group in its first guardian's session.
	PID, Session int
	Started      int64
	Boot         string
}

func (h home) readDaemon() (d daemon, err error) {
	data, err := os.ReadFile(h.path("daemon"))
	if err == nil {
		err = json.Unmarshal(data, &d)
	}
	return d, err
}

func (h home) writeDaemon(d daemon) error {
	data, _ := json.Marshal(d) // plain values only
	return atomicfile.Write(h.path("daemon"), data, 0o600, false)
}

func (d daemon) running() bool {
	return d.Boot == proc.BootID() && proc.Alive(d.PID, d.Started)
}

func (d daemon) broken() bool { return d.Failure != "" || d.PID != 0 && !d.running() }

// processes is the daemon and its servers, also those that it left behind.
func (d daemon) processes() []proc.Process {
	if d.PID == 0 || d.Boot != proc.BootID() {
		return nil
	}
	var ours, rest []proc.Process
	for _, p := range proc.All() {
		switch {
		case p.Dead():
		case p.PID == d.PID && p.Start != d.Started:
			return nil // a pid is used again only after its whole group has gone
		case p.PID == d.PID, p.Group == d.PID && p.Session == d.Session:
			ours = append(ours, p)
		default:
			rest = append(rest, p)
		}
	}
	for i := 0; i < len(ours); i++ {
		for _, p := range rest {
			if p.Parent == ours[i].PID {
				ours = append(ours, p)
			}
		}
	}
	return ours
}

// retire ends the daemon of a home that has no jobs, and removes the home. It
// does neither while there are live clients, and returns those: they are
// workers that did not inherit the lease of a job whose keeper was killed.
func (h home) retire(answers bool) ([]client, error) {
	d, _ := h.readDaemon()
	answers = answers && d.running()
	if answers {
		clients := slices.DeleteFunc(h.clients(d.Program, time.Now().Add(askLimit)), client.gone)
		if len(clients) > 0 {
			return clients, nil
		}
	}
	d.Failure = "it is being stopped" // in case we are killed half way
	_ = h.writeDaemon(d)
	processes := d.processes()
	if answers {
		deadline := time.Now().Add(quitLimit)
		_, _ = h.control(d.Program, "quit", deadline) // all that counts is whether it goes
		awaitGone(processes, deadline)
	}
	if err := kill(processes); err != nil {
		return nil, err
	}
	gone := h.aside()
	return nil, cmp.Or(os.Rename(string(h), gone), os.RemoveAll(gone))
}

func (c client) gone() bool { return proc.Gone(c.pid) }

func kill(processes []proc.Process) error {
	for _, p := range processes {
		_ = p.Signal(unix.SIGKILL) // it may be gone
	}
	if left := awaitGone(processes, time.Now().Add(killLimit)); len(left) > 0 {
		return fmt.Errorf("process %d of the MPS daemon outlasts SIGKILL; the driver may be stuck", left[0].PID)
	}
	return nil
}

// awaitGone has to poll, since the processes need not be our children.
func awaitGone(processes []proc.Process, deadline time.Time) (left []proc.Process) {
	for left = slices.Clone(processes); ; time.Sleep(5 * time.Millisecond) {
		left = slices.DeleteFunc(left, func(p proc.Process) bool { return !proc.Alive(p.PID, p.Start) })
		if len(left) == 0 || time.Now().After(deadline) {
			return left
		}
	}
}
