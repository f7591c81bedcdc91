// Package sigaction does what os/signal cannot: bring back a signal's default
// action once the signal has been asked for.
package sigaction

import (
	"os"
	"os/signal"
	"runtime"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// action is the kernel's struct sigaction on amd64 and arm64. Its zero value is SIG_DFL.
type action struct{ handler, flags, restorer, mask uint64 }

const ignore = 1

func set(sig syscall.Signal, next action) (previous action) {
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(sig), // fails only for KILL and STOP
		uintptr(unsafe.Pointer(&next)), uintptr(unsafe.Pointer(&previous)), unsafe.Sizeof(next.mask), 0, 0)
	return previous
}

var stopping sync.RWMutex

// KeepGoing holds back a stop that another goroutine raises, until done is called.
func KeepGoing() (done func()) {
	stopping.RLock()
	return stopping.RUnlock
}

// Raise gives this process the signal's default action: it dies, or stops until
// it is continued.
func Raise(sig syscall.Signal) {
	if sig == syscall.SIGTSTP {
		stopping.Lock()
		defer stopping.Unlock()
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	defer set(sig, set(sig, action{}))
	_ = unix.Tgkill(os.Getpid(), unix.Gettid(), sig) // cannot fail for our own thread
}

// SendToOthers signals the rest of our process group.
func SendToOthers(sig syscall.Signal) {
	defer set(sig, set(sig, action{handler: ignore}))
	_ = unix.Kill(0, sig) // cannot fail, since we are in it
}

// PutOff holds the signal back until the function that it returns is called.
// It is for a process that does not otherwise listen for the signal.
func PutOff(sig syscall.Signal) (allow func()) {
	arrived := make(chan os.Signal, 1)
	signal.Notify(arrived, sig)
	return func() {
		signal.Stop(arrived)
		signal.Ignore(sig) // so that a later Notify installs Go's handler again
		set(sig, action{})
		if len(arrived) > 0 {
			Raise(sig)
		}
	}
}

// Deliver returns once a signal that has been sent to this process is in the channels
// that listen for it. The kernel picks a thread to handle it, which may not run for a while.
func Deliver(sig syscall.Signal) {
	var only, before unix.Sigset_t
	only.Val[0] = 1 << (sig - 1)
	runtime.LockOSThread()
	// A thread that unblocks a pending signal takes it. Neither call fails on such arguments.
	_ = unix.PthreadSigmask(unix.SIG_BLOCK, &only, &before)
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &before, nil)
	runtime.UnlockOSThread()
	if !signal.Ignored(sig) {
		// Stop waits until os/signal has nothing left to pass on.
		marker := make(chan os.Signal, 1)
		signal.Notify(marker, sig)
		signal.Stop(marker)
	}
}
