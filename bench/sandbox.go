package main

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/sys/proc"
)

// patience bounds every wait, so that a tool that hangs fails its row.
const patience = 2 * time.Minute

// A sandbox owns every file and process that the benchmark makes. This process
// is their subreaper, so daemons stay among its descendants.
type sandbox struct {
	root  string
	mutex sync.Mutex // held to make a process or a directory, and for good by close
	files []*os.File
}

func newSandbox() (*sandbox, error) {
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return nil, fmt.Errorf("cannot become a subreaper: %w", err)
	}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGPIPE)
	// Not $TMPDIR: gpurun's state lives on the file system of /tmp.
	root, err := os.MkdirTemp("/tmp", "gpurun-bench-")
	if err != nil {
		return nil, err
	}
	s := &sandbox{root: root}
	go func() {
		sig := <-signals
		s.close()
		os.Exit(128 + int(sig.(unix.Signal)))
	}()
	return s, nil
}

// unlessClosing makes something, or blocks for good if it would be left behind.
func (s *sandbox) unlessClosing(create func() error) error {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return create()
}

// newDir makes a directory that lasts until the end of the row.
func (s *sandbox) newDir() (dir string, err error) {
	err = s.unlessClosing(func() error {
		if err := os.MkdirAll(filepath.Join(s.root, "row"), 0o700); err != nil {
			return err
		}
		dir, err = os.MkdirTemp(filepath.Join(s.root, "row"), "")
		return err
	})
	return dir, err
}

// open opens a file until the end of the row.
func (s *sandbox) open(path string, flags int) (file *os.File, err error) {
	err = s.unlessClosing(func() error {
		file, err = os.OpenFile(path, flags, 0o600)
		if err == nil {
			s.files = append(s.files, file)
		}
		return err
	})
	return file, err
}

// clear ends a row.
func (s *sandbox) clear() {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	killDescendants()
	for _, file := range s.files {
		file.Close()
	}
	s.files = nil
	os.RemoveAll(filepath.Join(s.root, "row"))
}

func (s *sandbox) close() {
	s.mutex.Lock()
	killDescendants()
	os.RemoveAll(s.root)
}

func killDescendants() {
	for {
		all := descendants(os.Getpid())
		// Stopped first, or each death would start the next job in line.
		for _, sig := range []unix.Signal{unix.SIGSTOP, unix.SIGKILL} {
			for _, p := range all {
				_ = p.Signal(sig) // it may be gone
			}
		}
		time.Sleep(10 * time.Millisecond)
		if !reapEnded() {
			return
		}
	}
}

// reapEnded collects the children that have ended, and reports whether any live on.
func reapEnded() bool {
	for {
		if pid, err := unix.Wait4(-1, nil, unix.WNOHANG, nil); pid <= 0 {
			return !errors.Is(err, unix.ECHILD)
		}
	}
}

func descendants(pid int) []proc.Process {
	all := proc.Children(pid)
	for i := 0; i < len(all); i++ {
		all = append(all, proc.Children(all[i].PID)...)
	}
	return all
}

// await polls until done says so.
func await(what string, done func() (bool, error)) error {
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		if ok, err := done(); ok || err != nil {
			return err
		}
	}
	return fmt.Errorf("waited %v for %s", patience, what)
}
