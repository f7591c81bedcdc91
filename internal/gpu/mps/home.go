package mps

import (
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/view/display"
)

// gateLimit outlasts the slowest end of a daemon.
const gateLimit = 15 * time.Second

var errTaken = errors.New("the directory is not yours alone, or is in use; remove it")

// home is the path of a daemon's directory.
type home string

func (h home) path(name string) string { return filepath.Join(string(h), name) }

func (h home) env() []string {
	return []string{"CUDA_MPS_PIPE_DIRECTORY=" + h.path("pipe"), "CUDA_MPS_LOG_DIRECTORY=" + h.path("log")}
}

func digest(text string) string {
	sum := fnv.New64a()
	sum.Write([]byte(text))
	return fmt.Sprintf("%016x", sum.Sum64())
}

// enter locks the gate. Until it is released the directory is there, is this
// user's alone, and is safe to use by its path.
func (h home) enter(create bool, deadline time.Time) (*os.File, error) {
	for {
		gate, err := h.openGate(create)
		if err == nil {
			if err = lock(gate, unix.F_WRLCK, deadline); err == nil && h.holds(gate, "gate") {
				return gate, nil
			}
			release(gate)
		}
		if err != nil && (!create || !errors.Is(err, unix.ENOENT)) {
			return nil, err
		}
		// The directory was removed under us.
		if time.Now().After(deadline) {
			return nil, fs.ErrNotExist
		}
	}
}

func (h home) openGate(create bool) (*os.File, error) {
	if create {
		if err := os.Mkdir(string(h), 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
			return nil, errors.New(err.Error()) // not wrapped: trying again cannot help
		}
	}
	dir, err := unix.Open(string(h), unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(dir)
	var st unix.Stat_t
	if unix.Fstat(dir, &st) != nil || st.Mode&(unix.S_IFMT|0o077) != unix.S_IFDIR || int(st.Uid) != os.Geteuid() {
		return nil, errTaken
	}
	flag := unix.O_RDWR | unix.O_CLOEXEC
	if create {
		flag |= unix.O_CREAT
	}
	fd, err := unix.Openat(dir, "gate", flag, 0o600)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), h.path("gate")), nil
}

// holds reports whether f is still the file of that name.
func (h home) holds(f *os.File, name string) bool {
	open, err := f.Stat()
	named, namedErr := os.Lstat(h.path(name))
	return err == nil && namedErr == nil && os.SameFile(open, named)
}

// The locks belong to the open file, like flock's. Unlike flock's, one can ask
// whether others hold them without letting go of one's own.
func lock(f *os.File, kind int16, deadline time.Time) error {
	for {
		err := unix.FcntlFlock(f.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: kind})
		if !errors.Is(err, unix.EAGAIN) {
			return err
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("%s stays locked; is one of your gpurun processes stopped?", f.Name())
		}
		time.Sleep(2 * time.Millisecond)
	}
}

func unlock(f *os.File) {
	_ = unix.FcntlFlock(f.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_UNLCK})
}

// release also ends the lock for every process that inherited f.
func release(f *os.File) {
	if f != nil {
		unlock(f)
		f.Close()
	}
}

// othersHold reports whether a job other than f's has its lease.
func othersHold(f *os.File) bool {
	probe := unix.Flock_t{Type: unix.F_WRLCK}
	return unix.FcntlFlock(f.Fd(), unix.F_OFD_GETLK, &probe) != nil || probe.Type == unix.F_RDLCK
}

func (h home) hasJobs() bool {
	f, err := os.Open(h.path("jobs"))
	if err != nil {
		return !errors.Is(err, fs.ErrNotExist)
	}
	defer f.Close()
	return othersHold(f)
}

func (h home) takeLease(deadline time.Time) (*os.File, error) {
	f, err := os.Open(h.path("jobs"))
	if err != nil {
		return nil, err
	}
	return f, lock(f, unix.F_RDLCK, deadline)
}

// rebuild readies the directory for a new daemon, in place of a broken one.
func (h home) rebuild(old, next daemon) error {
	if err := kill(old.processes()); err != nil {
		return err
	}
	for _, step := range []func() error{
		h.empty,
		func() error { return os.Mkdir(h.path("pipe"), 0o700) },
		func() error { return os.Mkdir(h.path("log"), 0o700) },
		func() error { return os.WriteFile(h.path("jobs"), nil, 0o600) },
		func() error { return unix.Mkfifo(h.path("guardian"), 0o600) },
		func() error { return h.writeDaemon(next) },
	} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

// empty removes all but the gate.
func (h home) empty() error {
	entries, err := os.ReadDir(string(h))
	for _, e := range entries {
		if e.Name() != "gate" && err == nil {
			err = os.RemoveAll(h.path(e.Name()))
		}
	}
	return err
}

// remove takes the gate last, because a newcomer may then move in at once.
func (h home) remove() error {
	if err := h.empty(); err != nil {
		return err
	}
	if err := os.Remove(h.path("gate")); err != nil {
		return err
	}
	if err := unix.Rmdir(string(h)); err != nil && !errors.Is(err, unix.ENOTEMPTY) && !errors.Is(err, unix.ENOENT) {
		return err
	}
	return nil
}

// logTail is the end of what the daemon wrote, on one line.
func (h home) logTail() string {
	var lines []string
	for _, name := range []string{"output.log", "control.log", "server.log"} {
		f, err := os.Open(h.path("log/" + name))
		if err != nil {
			continue
		}
		_, _ = f.Seek(-600, io.SeekEnd) // a shorter file is read from its start
		tail, _ := io.ReadAll(io.LimitReader(f, 600))
		f.Close()
		for line := range strings.Lines(string(tail)) {
			if line = display.OneLine(line); line != "" {
				lines = append(lines, line)
			}
		}
	}
	if len(lines) == 0 {
		return "(empty)"
	}
	return strings.Join(lines, " | ")
}
