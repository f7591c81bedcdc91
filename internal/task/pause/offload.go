package pause

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/sys/proc"
)

// ErrNotOffered means that none of a job's processes speaks gpu_pause v1.
var ErrNotOffered = errors.New("the job has no gpu_pause server")

// Offload asks every gpu_pause server among pids to move its GPU memory out,
// and waits up to 300 s. After a failure the job is running again. A server
// that somebody else had paused is left for them to resume.
func Offload(pids []int) (Parked, error) {
	return offload(pids, "/tmp", 300*time.Second)
}

type offloaded struct {
	limit   time.Duration
	mu      sync.Mutex
	paused  []Server // by us, and not yet resumed
	standIn *standIn // nil when we are not on the stack
}

func offload(pids []int, socketDir string, limit time.Duration) (Parked, error) {
	stack, stackErr := Stack()
	servers, registered := candidates(pids, stack, socketDir)
	if len(servers) == 0 {
		return nil, ErrNotOffered
	}
	h := &offloaded{limit: limit}
	// Only a server on the stack resumes itself, so only that needs us there.
	if err := h.push(socketDir); err != nil && (registered || stackErr != nil) {
		return nil, fmt.Errorf("cannot join the gpu_pause stack, so the job would resume by itself: %w", err)
	}

	// All at once, because one rank's offload may wait for the others'.
	answers := make([]answer, len(servers))
	var wg sync.WaitGroup
	for i, s := range servers {
		wg.Go(func() { answers[i] = askToPause(s.Socket, pids, limit) })
	}
	wg.Wait()

	offered := false
	var failure error
	for _, a := range answers {
		offered = offered || !a.absent
		failure = joined(failure, a.err)
		if a.paused {
			h.paused = append(h.paused, a.Server)
		}
		if a.unsure {
			// It may finish its offload yet. It has had its time, so nobody waits.
			go func() { _ = askToResume(a.Server, limit) }()
		}
	}
	if !offered {
		failure = ErrNotOffered
	}
	if failure != nil {
		return nil, joined(failure, h.Resume())
	}
	h.gather()
	return h, nil
}

// candidates lists the sockets that claim to be of these processes.
func candidates(pids []int, stack []Server, socketDir string) (servers []Server, registered bool) {
	var seen []fs.FileInfo
	add := func(s Server) bool {
		if s.PID == os.Getpid() || !slices.Contains(pids, s.PID) {
			return false
		}
		info, err := os.Stat(s.Socket)
		if err != nil || slices.ContainsFunc(seen, func(o fs.FileInfo) bool { return os.SameFile(o, info) }) {
			return false
		}
		seen, servers = append(seen, info), append(servers, s)
		return true
	}
	for _, s := range stack {
		registered = add(s) || registered
	}
	entries, _ := os.ReadDir(socketDir)
	for _, e := range entries {
		rest, ours := strings.CutPrefix(e.Name(), "gpu_pause.")
		number, _, _ := strings.Cut(rest, ".")
		if pid, err := strconv.Atoi(number); ours && err == nil && strings.HasSuffix(rest, ".sock") &&
			e.Type() == fs.ModeSocket {
			add(Server{pid, filepath.Join(socketDir, e.Name())})
		}
	}
	return servers, registered
}

type answer struct {
	Server
	absent bool // nothing of the job's listens there
	paused bool // and it was our request that paused it
	unsure bool // it was asked, and did not reply
	err    error
}

func askToPause(socket string, pids []int, limit time.Duration) answer {
	c, err := dial(socket, limit)
	if notListening(err) {
		return answer{absent: true}
	}
	if err != nil {
		return answer{err: err}
	}
	defer c.Close()
	if !slices.Contains(pids, c.pid) {
		return answer{absent: true}
	}
	reply, err := c.ask("pause")
	a := answer{Server: Server{c.pid, socket}, paused: reply == "ok", unsure: err != nil && c.asked, err: err}
	if err == nil && !a.paused && reply != "already_paused" {
		a.err = fmt.Errorf("process %d did not pause: %s", c.pid, reply)
	}
	return a
}

func askToResume(s Server, limit time.Duration) error {
	c, err := dial(s.Socket, limit)
	if err != nil {
		return err
	}
	defer c.Close()
	if c.pid != s.PID {
		return nil // ours has ended, and another has its path
	}
	reply, err := c.ask("resume")
	if err == nil && reply != "ok" && reply != "not_paused" {
		return fmt.Errorf("process %d did not resume: %s", s.PID, reply)
	}
	return err
}

func notListening(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ECONNREFUSED) || errors.Is(err, unix.EPROTOTYPE) ||
		errors.Is(err, unix.EACCES) || errors.Is(err, errStranger)
}

func (h *offloaded) push(socketDir string) error {
	s, err := serveStandIn(socketDir)
	if err != nil {
		return err
	}
	if err := changeStack(func(stack []Server) []Server { return append(stack, s.Server) }); err != nil {
		s.close()
		return err
	}
	h.standIn = s
	return nil
}

// gather moves the servers that we paused to just under our own entry. If we
// are killed, it is then they who reach the top, not some unrelated script.
func (h *offloaded) gather() {
	if h.standIn == nil {
		return
	}
	_ = changeStack(func(stack []Server) []Server { // the pause holds without it
		at := max(slices.Index(stack, h.standIn.Server), 0)
		var others, ours []Server
		for _, s := range stack[:at] {
			if slices.Contains(h.paused, s) {
				ours = append(ours, s)
			} else {
				others = append(others, s)
			}
		}
		return slices.Concat(others, ours, stack[at:])
	})
}

// Resume leaves the stack even after a failure, so that the servers are free
// to resume themselves. Our entry need not be the top: pauses of unrelated
// jobs end in any order.
func (h *offloaded) Resume() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	errs := make([]error, len(h.paused))
	var wg sync.WaitGroup
	for i, s := range h.paused {
		wg.Go(func() { errs[i] = askToResume(s, h.limit) })
	}
	wg.Wait()
	var left []Server
	for i, s := range h.paused {
		if proc.Gone(s.PID) {
			errs[i] = nil
		} else if errs[i] != nil {
			left = append(left, s)
		}
	}
	h.paused = left
	return joined(append(errs, h.pop())...)
}

func (h *offloaded) pop() error {
	if h.standIn == nil {
		return nil
	}
	err := changeStack(func(stack []Server) []Server {
		return slices.DeleteFunc(stack, func(s Server) bool { return s == h.standIn.Server })
	})
	if err != nil {
		return fmt.Errorf("cannot leave the gpu_pause stack: %w", err)
	}
	h.standIn.close()
	h.standIn = nil
	return nil
}
