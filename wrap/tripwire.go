package wrap

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// A tripwire has the kernel signal a process when this one dies. It is a pipe of
// which we hold both ends: whichever is closed first, the other's owner is told.
// The parent-death signal will not do. It comes again for each of our threads,
// and cannot be taken back.
type tripwire []int

// setTripwire may fail: the task is then only not stopped with us.
func setTripwire(pid int, sig syscall.Signal) tripwire {
	ends := make(tripwire, 2)
	if unix.Pipe2(ends, unix.O_CLOEXEC) != nil {
		return nil
	}
	for _, fd := range ends {
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETOWN, pid) // the kernel keeps the process, not its number
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETSIG, int(sig))
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFL, unix.O_ASYNC)
	}
	return ends
}

func (w tripwire) remove() {
	for _, fd := range w {
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFL, 0)
	}
	for _, fd := range w {
		unix.Close(fd)
	}
}

// Outlive lets the task run on if this process is killed, from now on.
func (t *Task) Outlive() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.tripwire.remove()
	t.tripwire = nil
}
