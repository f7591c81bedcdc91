// Package mps runs jobs under a private CUDA MPS daemon.
//
// A daemon has a private directory in /tmp, named for its user, pool and cards,
// which its guardian flocks. It holds:
//
//	jobs      read-locked by each job; the task inherits that lock as its lease
//	daemon    how to start the daemon, and which process it is
//	pipe, log the daemon's own directories
//
// The directory comes and goes by rename, and only the holder of a write lock on
// jobs ends the daemon. That is the last job to leave or, if it was killed, the
// guardian, which sleeps until it gets the lock. If the guardian is killed, any of
// the jobs starts another. If all are, the user's next MPS job in the pool does.
//
// Jobs share a daemon only if they have the very same cards. Where two sets of
// cards merely overlap there are two daemons, which take turns on that card.
package mps

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// Request describes a job that is about to start.
type Request struct {
	Pool     string // the pool's path
	Job      string
	UUIDs    []string
	Indices  []int   // used only where a declared pool has no UUIDs
	Shared   bool    // share a daemon with this user's other such jobs on the same cards
	LimitMiB []int64 // per GPU; 0 is none
}

// Session is one job's use of a daemon.
type Session struct {
	home    home
	program string
	env     []string
	lease   *os.File
	closed  chan struct{}
}

// Start gives the job a daemon that answers, within 10 s.
func Start(r Request) (*Session, error) {
	return start(r, "/tmp", 9500*time.Millisecond) // the rest is for clearing up
}

func start(r Request, tmp string, limit time.Duration) (*Session, error) {
	deadline := time.Now().Add(limit)
	program, err := findProgram()
	if err != nil {
		return nil, err
	}
	devices, env := r.devices()
	if devices == "" {
		return nil, errors.New("an MPS job needs at least one GPU")
	}
	key := devices
	if !r.Shared {
		key = fmt.Sprint(r.Job, " ", os.Getpid(), " ", time.Now().UnixNano())
	}
	prefix := filepath.Join(tmp, fmt.Sprintf("gpurun-mps-%d-%s.", os.Geteuid(), digest(filepath.Clean(r.Pool))))
	orphans, _ := filepath.Glob(prefix + "*")
	for _, path := range orphans {
		_ = home(path).guard() // most have their guardian
	}

	s := &Session{program: program, closed: make(chan struct{})}
	// A name may be a stranger's, or that of a dead daemon whose jobs run on.
	for slot := range 16 {
		s.home = home(prefix + digest(fmt.Sprint(key, " ", slot)))
		s.lease, err = s.home.join(daemon{Program: program, Devices: devices}, deadline)
		if !errors.Is(err, errTaken) {
			break
		}
	}
	if err != nil {
		return nil, fmt.Errorf("cannot set up MPS in %s: %w", s.home, err)
	}
	err = s.home.guard()
	if err == nil {
		go s.keepGuarded()
		err = s.awaitAnswer(deadline)
	}
	if err != nil {
		err = fmt.Errorf("the MPS daemon did not come up: %w; its log: %s", err, s.home.logTail())
		_ = s.home.leave(s.lease, false) // what this misses, the guardian clears
		close(s.closed)
		return nil, err
	}
	s.env = append(env, s.home.env()...)
	return s, nil
}

// devices is CUDA_VISIBLE_DEVICES for the daemon, and what the task needs to
// match it. The daemon numbers its devices from 0. UUIDs are the safer names:
// a client that has lost its daemon still finds its own card by them.
func (r Request) devices() (daemon string, task []string) {
	names := r.UUIDs
	byIndex := len(names) == 0 || slices.Contains(names, "")
	if byIndex {
		names = nil
		for _, index := range r.Indices {
			names = append(names, strconv.Itoa(index))
		}
	}
	order := slices.Clone(names)
	if r.Shared {
		slices.Sort(order) // every job of a daemon must count as it does
	}
	var visible, limits []string
	for ordinal, name := range order {
		if at := slices.Index(names, name); at < len(r.LimitMiB) && r.LimitMiB[at] > 0 {
			limits = append(limits, fmt.Sprintf("%d=%dM", ordinal, r.LimitMiB[at]))
		}
		if byIndex {
			name = strconv.Itoa(ordinal)
		}
		visible = append(visible, name)
	}
	task = []string{"CUDA_VISIBLE_DEVICES=" + strings.Join(visible, ",")}
	if len(limits) > 0 {
		task = append(task, "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT="+strings.Join(limits, ","))
	}
	return strings.Join(order, ","), task
}

func (s *Session) awaitAnswer(deadline time.Time) error {
	last := errors.New("it was never started")
	for pause := 5 * time.Millisecond; time.Now().Before(deadline); pause = min(2*pause, 100*time.Millisecond) {
		d, err := s.home.readDaemon()
		switch {
		case err != nil:
			return err
		case d.broken():
			return errors.New(cmp.Or(d.Failure, programName+" -f ended"))
		case d.PID != 0:
			// Success proves little with this program; a number does.
			reply, err := s.home.control(s.program, "get_default_active_thread_percentage", deadline)
			if err == nil && slices.ContainsFunc(strings.Fields(reply), isNumber) {
				return nil
			}
			last = err
			if err == nil {
				last = fmt.Errorf("%s said %q", programName, reply)
			}
		}
		time.Sleep(min(pause, time.Until(deadline)))
	}
	return fmt.Errorf("it gave no answer in time (%w)", last)
}

func isNumber(word string) bool {
	_, err := strconv.ParseFloat(word, 64)
	return err == nil
}

// keepGuarded replaces a guardian that is killed.
func (s *Session) keepGuarded() {
	for {
		select {
		case <-s.closed:
			return
		case <-time.After(time.Second):
			_ = s.home.guard()
		}
	}
}

// Env is the task's NAME=value settings. They replace any of the same name.
func (s *Session) Env() []string { return slices.Clone(s.env) }

// Lease is for the task to inherit. The daemon stays while anyone holds it,
// until Close.
func (s *Session) Lease() *os.File { return s.lease }

// TerminateClients ends the GPU work of those among pids that are clients, so
// that killing them cannot hang the other clients. It takes 10 s at most.
func (s *Session) TerminateClients(pids []int) {
	deadline := time.Now().Add(10 * time.Second)
	var wg sync.WaitGroup
	for _, c := range s.home.clients(s.program, deadline) {
		if slices.Contains(pids, c.pid) {
			// The kill goes ahead whatever the reply.
			wg.Go(func() {
				_, _ = s.home.control(s.program, fmt.Sprint("terminate_client ", c.server, " ", c.pid), deadline)
			})
		}
	}
	wg.Wait()
}

// Close ends the lease for all who hold it. If this was the last job, it
// returns once the daemon has gone. Only a live client, which a killed job may
// have left, keeps the daemon beyond that.
func (s *Session) Close() error {
	select {
	case <-s.closed:
		return nil
	default:
		close(s.closed)
		return s.home.leave(s.lease, true)
	}
}
