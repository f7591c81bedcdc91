package wrap

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// action is the kernel's struct sigaction on amd64 and arm64. Its zero value is SIG_DFL.
type action struct{ handler, flags, restorer, mask uint64 }

const sigIgnore = 1

func setAction(sig syscall.Signal, next action) (previous action) {
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(sig), // fails only for KILL and STOP
		uintptr(unsafe.Pointer(&next)), uintptr(unsafe.Pointer(&previous)), unsafe.Sizeof(next.mask), 0, 0)
	return previous
}

// signalOthers signals the rest of our process group.
func signalOthers(sig syscall.Signal) {
	defer setAction(sig, setAction(sig, action{handler: sigIgnore}))
	send(0, sig)
}

// send signals a process or a group. One that has just gone, or has changed its
// user, is beyond us.
func send(pid int, sig syscall.Signal) { _ = unix.Kill(pid, sig) }
