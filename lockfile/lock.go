package lockfile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync/atomic"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/sys/unix"

	"gpurun/internal/sys/proc"
	"gpurun/internal/sys/shareddir"
)

const lockName = "lock"

// BusyError says that another process has kept the lock.
type BusyError struct {
	Path string
	PID  int // the holder, or 0 if it cannot be seen from here, or the lock is changing hands
}

func (e *BusyError) Error() string {
	holder, err := proc.Read(e.PID)
	switch {
	case err != nil:
		return e.Path + " is locked by another process"
	case holder.Stopped():
		return fmt.Sprintf("%s is locked by pid %d, which is stopped; continue it with kill -CONT %d", e.Path, e.PID, e.PID)
	}
	return fmt.Sprintf("%s is locked by pid %d", e.Path, e.PID)
}

func (f *File) lock(wait time.Duration) (*flock.Flock, error) {
	deadline := time.Now().Add(wait)
	for {
		lock, err := f.acquire(time.Until(deadline))
		if err == nil && f.current(lock) {
			return lock, nil
		}
		if err == nil {
			lock.Close() // two holders could coexist on a file that has been replaced
		} else if errors.Is(err, fs.ErrPermission) {
			return nil, fmt.Errorf("cannot read %s; make it readable to all with chmod 666, or remove it", f.dir.Path(lockName))
		} else if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, unix.ELOOP) && !errors.Is(err, unix.ENXIO) {
			return nil, err
		}
		if err := f.makeLockFile(); err != nil {
			return nil, err
		}
	}
}

func (f *File) acquire(wait time.Duration) (*flock.Flock, error) {
	if f.pending == nil || !f.isLock(f.pending.file) || !f.pending.phase.CompareAndSwap(abandoned, wanted) {
		lock := flock.New(f.dir.PinnedPath(lockName), flock.SetFlag(os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK))
		locked, err := lock.TryLock()
		if pathErr := (*fs.PathError)(nil); errors.As(err, &pathErr) {
			pathErr.Path = f.dir.Path(lockName)
		}
		if locked || err != nil {
			return lock, err
		}
		named, _ := os.Lstat(f.dir.Path(lockName)) // if it has gone, the attempt is not taken over
		f.pending = begin(lock, named)
	}
	began, timer := time.Now(), time.NewTimer(wait)
	defer timer.Stop()
	select {
	case err := <-f.pending.done:
		return f.pending.lock, err
	case <-timer.C:
	}
	if !f.pending.phase.CompareAndSwap(wanted, abandoned) {
		return f.pending.lock, <-f.pending.done
	}
	busy := &BusyError{Path: f.dir.Path(lockName)}
	// Reading the kernel's list holds up every flock, so a crowd that is moving must not.
	if !f.changedSince(began) {
		busy.PID = proc.LockHolder(busy.Path)
	}
	return nil, busy
}

func (f *File) changedSince(t time.Time) bool {
	file, err := os.Lstat(f.dir.Path(f.name))
	return err == nil && file.ModTime().After(t) && file.ModTime().Before(time.Now())
}

// An attempt is a blocking flock, which the kernel ends the moment the lock is
// free. It cannot be cancelled, so an abandoned one lets go at once, unless a
// later caller has taken it over.
type attempt struct {
	lock  *flock.Flock
	file  fs.FileInfo
	phase atomic.Int32
	done  chan error
}

const (
	wanted = iota
	abandoned
	finished
)

func begin(lock *flock.Flock, file fs.FileInfo) *attempt {
	a := &attempt{lock: lock, file: file, done: make(chan error, 1)}
	go func() {
		err := lock.Lock()
		if a.phase.Swap(finished) == abandoned {
			lock.Close()
			return
		}
		a.done <- err
	}()
	return a
}

// current reports whether the locked file is still the directory's lock file.
func (f *File) current(lock *flock.Flock) bool {
	held, err := lock.Stat()
	return err == nil && f.isLock(held)
}

func (f *File) isLock(file fs.FileInfo) bool {
	named, err := os.Lstat(f.dir.Path(lockName))
	return err == nil && os.SameFile(file, named)
}

func (f *File) makeLockFile() error {
	if f.dir.Gone() {
		dir, err := shareddir.Open(f.dir.Path(""))
		if err != nil {
			return err
		}
		f.dir.Close()
		f.dir, f.pending = dir, nil
	}
	file, err := f.dir.OpenFile(lockName, os.O_RDONLY|os.O_CREATE)
	if errors.Is(err, shareddir.ErrForeign) {
		_, err = f.dir.SetAside(lockName)
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	}
	if err != nil {
		return err
	}
	return file.Close()
}
