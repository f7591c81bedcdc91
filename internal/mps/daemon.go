package mps

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	askLimit  = 4 * time.Second
	quitLimit = 3 * time.Second
	killLimit = 2 * time.Second
)

// daemon is the record in a home. It changes only behind the gate.
type daemon struct {
	Program string
	Devices string
	Failure string // why no job may join any more

	// Set once it has started. It leads a process group in its first guardian's session.
	PID, Session int
	Started      string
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
	data, err := json.Marshal(d)
	if err != nil {
		return err
	}
	if err := os.WriteFile(h.path("daemon.new"), data, 0o600); err != nil {
		return err
	}
	return os.Rename(h.path("daemon.new"), h.path("daemon"))
}

func (d daemon) running() bool {
	return d.Boot == bootID() && process{pid: d.PID, started: d.Started}.alive()
}

func (d daemon) broken() bool { return d.Failure != "" || d.PID != 0 && !d.running() }

// processes is the daemon and its servers, also those that it left behind.
func (d daemon) processes() []process {
	if d.PID == 0 || d.Boot != bootID() {
		return nil
	}
	var ours, rest []process
	entries, _ := os.ReadDir("/proc")
	for _, e := range entries {
		pid, _ := strconv.Atoi(e.Name())
		switch p, ok := readProcess(pid); {
		case !ok:
		case pid == d.PID && p.started != d.Started:
			return nil // a pid is used again only after its whole group has gone
		case pid == d.PID, p.group == d.PID && p.session == d.Session:
			ours = append(ours, p)
		default:
			rest = append(rest, p)
		}
	}
	for i := 0; i < len(ours); i++ {
		for _, p := range rest {
			if p.parent == ours[i].pid {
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
	return nil, h.remove()
}

func (c client) gone() bool {
	_, ok := readProcess(c.pid)
	return !ok
}

func kill(processes []process) error {
	for _, p := range processes {
		if p.alive() {
			_ = unix.Kill(p.pid, unix.SIGKILL)
		}
	}
	if left := awaitGone(processes, time.Now().Add(killLimit)); len(left) > 0 {
		return fmt.Errorf("process %d of the MPS daemon outlasts SIGKILL; the driver may be stuck", left[0].pid)
	}
	return nil
}

// awaitGone has to poll, since the processes need not be our children.
func awaitGone(processes []process, deadline time.Time) (left []process) {
	for left = slices.Clone(processes); ; time.Sleep(5 * time.Millisecond) {
		left = slices.DeleteFunc(left, func(p process) bool { return !p.alive() })
		if len(left) == 0 || time.Now().After(deadline) {
			return left
		}
	}
}

type process struct {
	pid, parent, group, session int
	started                     string
}

// readProcess counts a zombie as gone.
func readProcess(pid int) (p process, ok bool) {
	data, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	stat := string(data)
	fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
	if len(fields) < 20 || fields[0] == "Z" {
		return process{}, false
	}
	p = process{pid: pid, started: fields[19]}
	p.parent, _ = strconv.Atoi(fields[1])
	p.group, _ = strconv.Atoi(fields[2])
	p.session, _ = strconv.Atoi(fields[3])
	return p, true
}

func (p process) alive() bool {
	now, ok := readProcess(p.pid)
	return ok && now.started == p.started
}

func bootID() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id))
}
