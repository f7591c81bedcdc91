package queue

import (
	"errors"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/data/state"
)

// A lease is a FIFO that a job's processes hold open for reading. Opening it to
// write fails exactly when none of them lives, in any pid namespace, and a
// write end shows POLLERR the moment that happens.
const (
	leaseSuffix = ".lease"
	leaseMode   = 0o622
)

// The lease's execute bits say what must be known even if the state is lost or
// cannot be written. Only its owner can set them, and they need no disk space.
const (
	holding   = 0o100
	ended     = 0o010 // and recorded, whoever still holds the lease
	succeeded = 0o001
)

func leaseName(key state.Key) string { return string(key) + leaseSuffix }

func (q *Queue) makeLease(key state.Key, marks uint32) (int, error) {
	name := leaseName(key)
	err := q.create(name, func() error { return unix.Mkfifoat(q.dir.Fd(), name, 0o600) })
	if err != nil {
		return -1, err
	}
	fd := -1
	err = q.setMode(name, unix.S_IFIFO, leaseMode|marks)
	if err == nil {
		fd, err = q.openLease(key, unix.O_RDONLY)
	}
	if err != nil {
		return -1, &os.PathError{Op: "open", Path: q.dir.Path(name), Err: err}
	}
	return fd, nil
}

// create makes a job's file, in the place of anything that has its name.
func (q *Queue) create(name string, makeIt func() error) error {
	err := makeIt()
	if errors.Is(err, unix.EEXIST) || errors.Is(err, unix.EADDRINUSE) {
		if q.dir.Remove(name) != nil {
			_, _ = q.dir.SetAside(name) // if this fails too, so does the next line
		}
		err = makeIt()
	}
	if err != nil {
		return &os.PathError{Op: "create", Path: q.dir.Path(name), Err: err}
	}
	return nil
}

func (q *Queue) openLease(key state.Key, access int) (int, error) {
	return q.openSpecial(leaseName(key), access|unix.O_NONBLOCK|unix.O_NOCTTY, unix.S_IFIFO)
}

// openSpecial opens a file only if it is of this type and has no other name.
func (q *Queue) openSpecial(name string, flags int, fileType uint32) (int, error) {
	fd, err := unix.Openat(q.dir.Fd(), name, flags|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	var info unix.Stat_t
	if unix.Fstat(fd, &info) != nil || info.Mode&unix.S_IFMT != fileType || info.Nlink > 1 {
		unix.Close(fd)
		return -1, unix.ENOENT
	}
	return fd, nil
}

// setMode overrules the umask, without following a link.
func (q *Queue) setMode(name string, fileType, mode uint32) error {
	file, err := q.openSpecial(name, unix.O_PATH, fileType)
	if err != nil {
		return err
	}
	defer unix.Close(file)
	return unix.Chmod(byDescriptor(file), mode)
}

type leaseView struct {
	held     bool
	mode     uint32
	markedAt time.Time
}

func (v leaseView) marked(bit uint32) bool { return v.mode&bit != 0 }
func (v leaseView) dead() bool             { return !v.held || v.marked(ended) }

func (q *Queue) inspect(key state.Key) leaseView {
	var info unix.Stat_t
	err := unix.Fstatat(q.dir.Fd(), leaseName(key), &info, unix.AT_SYMLINK_NOFOLLOW)
	if err != nil || info.Mode&unix.S_IFMT != unix.S_IFIFO {
		return leaseView{held: err != nil && !errors.Is(err, unix.ENOENT)}
	}
	fd, err := unix.Openat(q.dir.Fd(), leaseName(key), unix.O_WRONLY|unix.O_NONBLOCK|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err == nil {
		unix.Close(fd)
	}
	// Any other failure, such as running out of descriptors, proves no death.
	return leaseView{
		held: !errors.Is(err, unix.ENXIO) && !errors.Is(err, unix.ENOENT), mode: info.Mode,
		markedAt: time.Unix(info.Ctim.Unix()),
	}
}

// Alive reports whether any process holds the job's lease.
func (q *Queue) Alive(key state.Key) bool { return !q.inspect(key).dead() }

func (q *Queue) removeFiles(key state.Key) {
	// Whatever stays is swept up later, or replaced.
	_ = q.dir.Remove(bellName(key))
	_ = q.dir.Remove(leaseName(key))
}

// modeOf is 0 for a lease that has been removed.
func modeOf(lease int) uint32 {
	var info unix.Stat_t
	if unix.Fstat(lease, &info) != nil || info.Nlink == 0 {
		return 0
	}
	return info.Mode
}

// watchLease calls died when the job's last process goes without having seen
// to its removal. Closing the result ends the watch. It is nil for a dead lease.
func (q *Queue) watchLease(key state.Key, died func()) *os.File {
	fd, err := q.openLease(key, unix.O_WRONLY)
	if err != nil {
		return nil
	}
	file := os.NewFile(uintptr(fd), string(key))
	raw, _ := file.SyscallConn() // fails only for a nil file
	go func() {
		// The poller may also report POLLERR as a failure of the wait.
		_ = raw.Read(broken)
		_ = raw.Control(func(fd uintptr) {
			if mode := modeOf(int(fd)); broken(fd) && mode != 0 && mode&succeeded == 0 {
				died()
			}
		})
	}()
	return file
}

func broken(fd uintptr) bool {
	n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd)}}, 0)
	return n > 0
}

// IsLeaseOfAnother reports whether a path is that of the lease of some job but this one.
func IsLeaseOfAnother(path string, key state.Key) bool {
	return strings.HasSuffix(path, leaseSuffix) && !strings.HasSuffix(path, "/"+string(key)+leaseSuffix)
}
