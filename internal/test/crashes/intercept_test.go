package crashes

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"

	"gpurun/internal/sys/proc"
)

// A filter must go with the thread that has set it, and Go never ends the main thread.
func init() { runtime.LockOSThread() }

// A call is a pwrite64 that waits for an answer. It is the kernel's struct seccomp_notif.
type call struct {
	id                  uint64
	thread, _           uint32
	_                   [2]uint64
	fd, address, length uint64
	offset              int64
	_                   [2]uint64
}

// An answer is the kernel's struct seccomp_notif_resp.
type answer struct {
	id           uint64
	result       int64
	errno, flags uint32
}

// A listener hears the calls of one command and all its descendants.
type listener int

func startIntercepted(cmd *exec.Cmd) (l listener, err error) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread() // for good
		l, err = filterThisThread()
		if err == nil {
			err = cmd.Start()
		}
	}()
	<-done
	return l, err
}

var errNoFilter = errors.New("it takes seccomp's notifications, as of Linux 5.19")

func filterThisThread() (listener, error) {
	code := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}, // the number of the system call
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_PWRITE64, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_USER_NOTIF},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	program := unix.SockFprog{Len: uint16(len(code)), Filter: &code[0]}
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return 0, err
	}
	// Without the second flag, any signal would have the same call made twice.
	const flags = unix.SECCOMP_FILTER_FLAG_NEW_LISTENER | unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
	fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return 0, fmt.Errorf("%w: %w", errNoFilter, errno)
	}
	return listener(fd), nil
}

// serve shows each call to see, which reports whether it has made the write itself.
// It returns when the last of the processes has gone.
func (l listener) serve(see func(call) (written bool)) {
	defer unix.Close(int(l))
	for {
		ready := []unix.PollFd{{Fd: int32(l), Events: unix.POLLIN}}
		_, _ = unix.Poll(ready, -1) // a signal leaves no events
		if ready[0].Revents&unix.POLLHUP != 0 {
			return
		}
		var c call
		if ready[0].Revents&unix.POLLIN == 0 || !l.ioctl(unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&c)) {
			continue
		}
		a := answer{id: c.id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}
		if see(c) {
			a = answer{id: c.id, result: int64(c.length)}
		}
		l.ioctl(unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&a)) // the caller may have been killed
	}
}

func (l listener) ioctl(request uintptr, argument unsafe.Pointer) bool {
	for {
		_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(l), request, uintptr(argument))
		if errno != unix.EINTR {
			return errno == 0
		}
	}
}

func (c call) file() string { return proc.Link(int(c.thread), fmt.Sprint("fd/", c.fd)) }

func (c call) data() ([]byte, error) {
	memory, err := os.Open(fmt.Sprintf("/proc/%d/mem", c.thread))
	if err != nil {
		return nil, err
	}
	defer memory.Close()
	data := make([]byte, c.length)
	_, err = memory.ReadAt(data, int64(c.address))
	return data, err
}

func (c call) caller() (proc.Process, error) {
	status, _ := proc.File(int(c.thread), "status") // then there is no process 0
	pid, _ := proc.Figure(string(status), "Tgid:")
	return proc.Read(int(pid))
}
