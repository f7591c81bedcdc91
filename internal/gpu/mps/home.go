package mps

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/text/display"
)

var errTaken = errors.New("the directory is not yours alone, or is in use; remove it")

// home is the path of a daemon's directory.
type home string

func (h home) path(name string) string { return filepath.Join(string(h), name) }

func (h home) env() []string {
	return []string{"CUDA_MPS_PIPE_DIRECTORY=" + h.path("pipe"), "CUDA_MPS_LOG_DIRECTORY=" + h.path("log")}
}

func digest(text string) string { return fmt.Sprintf("%.8x", sha256.Sum256([]byte(text))) }

// ours reports whether the directory is this user's alone, and so safe to use by its path.
func (h home) ours() bool {
	var st unix.Stat_t
	return unix.Lstat(string(h), &st) == nil && st.Mode&(unix.S_IFMT|0o077) == unix.S_IFDIR && int(st.Uid) == os.Geteuid()
}

// join returns a lease on the directory's daemon. If there is none, next is to be it.
func (h home) join(next daemon, deadline time.Time) (*os.File, error) {
	for ; time.Now().Before(deadline); time.Sleep(2 * time.Millisecond) {
		lease, err := h.openJobs()
		if err != nil && !h.exists() {
			lease, err = h.create(next)
			if errors.Is(err, fs.ErrExist) {
				continue
			}
			return lease, err
		}
		if err != nil { // it may have been made just now
			lease, err = h.openJobs()
			if err != nil {
				return nil, errTaken
			}
		}
		if lock(lease, unix.F_RDLCK) != nil || !h.holds(lease) {
			release(lease) // the daemon is being ended
			continue
		}
		if d, err := h.readDaemon(); err == nil && !d.broken() {
			return lease, nil
		}
		if h.leave(lease, false) != nil || h.exists() {
			return nil, errTaken
		}
	}
	return nil, errors.New("it stays locked; is one of your gpurun processes stopped?")
}

func (h home) openJobs() (*os.File, error) {
	if !h.ours() {
		return nil, errTaken
	}
	return os.OpenFile(h.path("jobs"), os.O_RDWR, 0)
}

func (h home) exists() bool { return unix.Lstat(string(h), new(unix.Stat_t)) == nil }

// aside is a name that nobody can foresee, and that is not taken for a daemon's.
func (h home) aside() string {
	return filepath.Join(filepath.Dir(string(h)), "gpurun-mps-"+rand.Text())
}

// create fails with fs.ErrExist if another job was first.
func (h home) create(d daemon) (*os.File, error) {
	draft := home(h.aside())
	if err := os.Mkdir(string(draft), 0o700); err != nil {
		return nil, err
	}
	defer os.RemoveAll(string(draft))
	lease, err := os.Create(draft.path("jobs"))
	if err != nil {
		return nil, err
	}
	err = cmp.Or(lock(lease, unix.F_RDLCK), os.Mkdir(draft.path("pipe"), 0o700), os.Mkdir(draft.path("log"), 0o700),
		draft.writeDaemon(d))
	if err == nil {
		err = os.Rename(string(draft), string(h))
	}
	if err != nil {
		lease.Close()
	}
	return lease, err
}

// leave ends a lease for every process that inherited it, and the daemon with the last.
func (h home) leave(lease *os.File, answers bool) (err error) {
	defer release(lease)
	if lock(lease, unix.F_WRLCK) == nil && h.holds(lease) {
		_, err = h.retire(answers)
	}
	return err
}

// holds reports whether jobs is still this directory's, and not that of one which has gone.
func (h home) holds(jobs *os.File) bool {
	open, err := jobs.Stat()
	named, namedErr := os.Lstat(h.path("jobs"))
	return err == nil && namedErr == nil && os.SameFile(open, named)
}

// lock does not wait. The locks belong to the open file, like flock's. Unlike
// flock's, a read lock is not lost in trying for a write lock.
func lock(f *os.File, kind int16) error {
	return unix.FcntlFlock(f.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: kind})
}

func release(f *os.File) {
	_ = lock(f, unix.F_UNLCK)
	f.Close()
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
			line = display.OneLine(line)
			if line != "" {
				lines = append(lines, line)
			}
		}
	}
	if len(lines) == 0 {
		return "(empty)"
	}
	return strings.Join(lines, " | ")
}
