// Package input gives a task the input that it was submitted with, or sees to it
// that the lack is known. A task must never succeed for having read nothing.
//
// Nothing here consumes the caller's input, which may be that of a shell's loop.
package input

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/job"
	"gpurun/internal/sys/proc"
	"gpurun/internal/task/program"
)

// A longer file is opened again by its name. A pipe holds no more than this.
const maxCopy = 1 << 20

// Describe says what waits on standard input, for a task that is to read it later.
// Without copying, it only names a file.
func Describe(copying bool) job.Input {
	var info unix.Stat_t
	if unix.Fstat(0, &info) != nil {
		return job.Input{}
	}
	switch info.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		return describeFile(&info, copying)
	case unix.S_IFIFO, unix.S_IFSOCK:
		ours := meantForUs()
		if closed(0, 0) && waiting(0) == 0 {
			return job.Input{}
		}
		if copying && ours && closed(0, 300*time.Millisecond) {
			if text, err := peek(); err == nil {
				return job.Input{Text: text}
			}
		}
		// With nothing in it yet, a pipeline's first command may just be slow.
		return job.Input{Lost: waiting(0) > 0 || ours && info.Mode&unix.S_IFMT == unix.S_IFIFO}
	}
	return job.Input{}
}

// meantForUs is false for a pipe that the caller reads too: that is the rest of its
// list, or of its script. But dash opens a here-document before it forks.
func meantForUs() bool {
	pipe := proc.Link(os.Getpid(), "fd/0")
	parent, _ := proc.Read(os.Getppid()) // one that is hidden shares nothing
	if proc.Link(parent.PID, "fd/0") != pipe {
		return true
	}
	subshell := slices.Equal(proc.Args(parent.PID), proc.Args(parent.Parent))
	return filepath.Base(proc.Link(parent.PID, "exe")) == "dash" && !subshell && proc.Link(parent.Parent, "fd/0") != pipe
}

func describeFile(info *unix.Stat_t, copying bool) job.Input {
	switch offset, _ := unix.Seek(0, 0, io.SeekCurrent); {
	case offset >= info.Size:
		return job.Input{}
	case offset > 0: // somebody is in the middle of it
	case copying && info.Size <= maxCopy:
		if text, err := io.ReadAll(io.NewSectionReader(os.Stdin, 0, maxCopy)); err == nil {
			return job.Input{Text: string(text)}
		}
	case info.Nlink > 0:
		return job.Input{File: proc.Link(os.Getpid(), "fd/0")}
	}
	return job.Input{Lost: true}
}

// closed reports whether the pipe's writers have gone, or do so in time.
func closed(fd int, timeout time.Duration) bool {
	fds := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLRDHUP}}
	for {
		if _, err := unix.Poll(fds, int(timeout.Milliseconds())); !errors.Is(err, unix.EINTR) {
			return fds[0].Revents != 0
		}
	}
}

func waiting(fd int) int {
	bytes, _ := unix.IoctlGetInt(fd, unix.TIOCINQ) // none, if it cannot tell
	return bytes
}

// peek copies what is in standard input's pipe, and leaves it there.
func peek() (string, error) {
	size := waiting(0)
	if size == 0 {
		return "", nil
	}
	r, w, err := os.Pipe()
	if err != nil {
		return "", err
	}
	defer r.Close()
	_, _ = unix.FcntlInt(w.Fd(), unix.F_SETPIPE_SZ, max(size, 64<<10)) // a short copy shows below
	_, err = unix.Tee(0, int(w.Fd()), size, unix.SPLICE_F_NONBLOCK)
	w.Close()
	text := make([]byte, size)
	if err == nil {
		_, err = io.ReadFull(r, text)
	}
	return string(text), err
}

// Open is the standard input for one attempt.
func Open(in job.Input) (*os.File, error) {
	switch {
	case in.File != "":
		return os.Open(in.File)
	case in.Lost:
		return os.OpenFile(os.DevNull, os.O_WRONLY, 0) // as nohup does
	case in.Text == "":
		return os.Open(os.DevNull)
	}
	fd, err := unix.MemfdCreate("input", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("keep its input", err)
	}
	file := os.NewFile(uintptr(fd), "input")
	_, err = file.WriteAt([]byte(in.Text), 0)
	return file, err
}

// named lists the descriptors past the standard ones that the arguments name, as
// a shell's <(...) does.
func named(args []string) (fds []int) {
	for _, arg := range args {
		for _, prefix := range []string{"/dev/fd/", "/proc/self/fd/"} {
			_, number, found := strings.Cut(arg, prefix)
			if fd, err := strconv.Atoi(number); found && err == nil && fd > 2 {
				fds = append(fds, fd)
			}
		}
	}
	return fds
}

// Check is for a task that will not have the caller's descriptors. It refuses one
// that would do nothing, or fail, for want of them, and warns of one that might.
func Check(command *job.Command) (warning string, err error) {
	if fds := named(command.Args); len(fds) > 0 && !command.Shell {
		return "", fmt.Errorf("/dev/fd/%d, as from <(...), is open only in this shell, and the job would not have "+
			"it; use a file, or put the whole command in quotes after -c", fds[0])
	}
	if !command.Input.Lost {
		return "", nil
	}
	if script, is := program.Interpreter(command.Args); is && (script == 0 || command.Args[script] == "-") {
		return "", errors.New("the job would read its program from a standard input that it cannot have; put that in a file")
	}
	return "the job cannot have its standard input, and can read nothing there; give it a file, or </dev/null", nil
}
