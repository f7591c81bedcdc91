package proc

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// highDescriptor is below 64 because growing the table past that makes a
// process with threads sleep for milliseconds.
const highDescriptor = 50

// Spawn starts a program with copies of the descriptors, whose numbers env is
// told. ForkExec's own list would overwrite the caller's 3, 4 and so on.
func Spawn(path string, args []string, streams []uintptr, inherit []int, sys *syscall.SysProcAttr, dir string,
	env func(fds []int) []string,
) (int, error) {
	ReserveThreadsIfScarce()
	var copies []int
	for _, fd := range inherit {
		high, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD, highDescriptor)
		if err != nil {
			high, err = unix.Dup(fd) // under a very low limit
		}
		if err != nil {
			return 0, err
		}
		defer unix.Close(high)
		copies = append(copies, high)
	}
	if streams == nil {
		streams = []uintptr{0, 1, 2}
	}
	attr := &syscall.ProcAttr{Dir: dir, Env: env(copies), Files: streams, Sys: sys}
	pid, err := syscall.ForkExec(path, args, attr)
	if err == unix.ENOEXEC { //nolint:errorlint // a bare errno
		// A script with no #! line, which shells run too.
		return syscall.ForkExec("/bin/sh", append([]string{"sh", path}, args[1:]...), attr)
	}
	return pid, err
}

// InheritOrphans makes this process the parent of each descendant whose own parent has gone.
func InheritOrphans() error {
	return os.NewSyscallError("become a subreaper", unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))
}

// ExitCode is as a shell reports it: 128+N after signal N.
func ExitCode(status unix.WaitStatus) int {
	if status.Signaled() {
		return 128 + int(status.Signal())
	}
	return status.ExitStatus()
}
