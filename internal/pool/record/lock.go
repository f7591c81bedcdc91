package record

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// The locks are those of an open file, as flock's are, but on a range of bytes.

// ErrKept says that a slot's lock is another's.
var ErrKept = errors.New("it has a keeper")

func lockOf(kind int16, run int64) *unix.Flock_t {
	return &unix.Flock_t{Type: kind, Start: offsetOf(run), Len: slotSize}
}

// Lock makes the caller the keeper of a slot.
func (r *Record) Lock(run int64) error {
	err := unix.FcntlFlock(r.file.Fd(), unix.F_OFD_SETLK, lockOf(unix.F_WRLCK, run))
	if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EACCES) {
		return ErrKept
	}
	return os.NewSyscallError("lock its record", err)
}

// Unlock gives a slot up, also for the processes that share the lock.
func (r *Record) Unlock(run int64) {
	_ = unix.FcntlFlock(r.file.Fd(), unix.F_OFD_SETLK, lockOf(unix.F_UNLCK, run)) // closing does it too
}

// Kept reports whether a slot has a keeper, other than the caller.
func (r *Record) Kept(run int64) bool { return r.locked(lockOf(unix.F_WRLCK, run)) }

// AnyKept reports whether any slot has.
func (r *Record) AnyKept() bool { return r.locked(&unix.Flock_t{Type: unix.F_WRLCK}) }

// locked takes a failure for a yes, since only a no lets anybody act.
func (r *Record) locked(query *unix.Flock_t) bool {
	return unix.FcntlFlock(r.file.Fd(), unix.F_OFD_GETLK, query) != nil || query.Type != unix.F_UNLCK
}
