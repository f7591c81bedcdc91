package proc

import "golang.org/x/sys/unix"

// A Tripwire has the kernel signal a process when this one dies. It is a pipe of
// which we hold both ends: whichever is closed first, the other's owner is told.
// The parent-death signal will not do. It comes again for each of our threads,
// and cannot be taken back.
type Tripwire []int

// SetTripwire gives nil if it fails.
func (p Process) SetTripwire(sig unix.Signal) Tripwire {
	ends := make(Tripwire, 2)
	if p.PID <= 1 || !p.hasItsPID() {
		return nil
	}
	if err := unix.Pipe2(ends, unix.O_CLOEXEC); err != nil {
		return nil
	}
	for _, fd := range ends {
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETOWN, p.PID) // the kernel keeps the process, not its number
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETSIG, int(sig))
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFL, unix.O_ASYNC)
	}
	return ends
}

// Remove takes it away, with no signal.
func (w Tripwire) Remove() {
	for _, fd := range w {
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFL, 0)
	}
	for _, fd := range w {
		unix.Close(fd)
	}
}
