// Package pause takes GPU memory from a running job, and gives it back.
//
// Offload speaks gpu_pause v1. A server listens on a Unix socket and greets
// with "gpu_pause v1". The client sends pause, resume or status, and gets one
// line back. Servers list themselves in ~/.gpu_owner_stack, newest last, and a
// paused one resumes itself when it finds that it is the top. So a pauser stays
// on the stack for as long as its pause lasts, and its death undoes the pause.
//
// Checkpoint needs no help from the job: it runs NVIDIA's cuda-checkpoint.
// Nothing undoes that if the caller dies. It has run only against a fake.
package pause

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/text/display"
)

const (
	greeting = "gpu_pause v1"
	maxLine  = 1024
)

var errStranger = errors.New("it belongs to another user")

// Parked is a paused job.
type Parked interface {
	// Resume gives the job its GPU memory back. After a failure it may be
	// called again, and tries only what is left.
	Resume() error
}

// Send gives one command to a gpu_pause server and returns its reply, which is
// safe to print.
func Send(socket, command string, limit time.Duration) (reply string, err error) {
	c, err := dial(socket, limit)
	if err != nil {
		return "", err
	}
	defer c.Close()
	return c.ask(command)
}

// conn is a connection to a server that this user may trust.
type conn struct {
	*os.File
	limit time.Duration
	pid   int
	asked bool // the server may have acted, whether or not it replied
}

func dial(socket string, limit time.Duration) (*conn, error) {
	deadline := time.Now().Add(limit)
	fd, err := newSocket()
	if err != nil {
		return nil, err
	}
	for {
		err = unix.Connect(fd, &unix.SockaddrUnix{Name: socket})
		if !errors.Is(err, unix.EAGAIN) || time.Now().After(deadline) {
			break
		}
		time.Sleep(50 * time.Millisecond) // a full backlog offers nothing to wait on
	}
	var peer *unix.Ucred
	if err == nil {
		peer, err = unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	}
	if err == nil && os.Geteuid() != 0 && int(peer.Uid) != os.Geteuid() {
		err = errStranger
	}
	if err != nil {
		unix.Close(fd)
		return nil, fmt.Errorf("cannot reach the gpu_pause server at %q: %w", socket, err)
	}
	c := &conn{File: os.NewFile(uintptr(fd), socket), limit: limit, pid: int(peer.Pid)}
	if err := c.SetDeadline(deadline); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func newSocket() (int, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	return fd, os.NewSyscallError("socket", err)
}

func (c *conn) ask(command string) (string, error) {
	lines := bufio.NewReaderSize(c, maxLine)
	line, err := readLine(lines)
	if err == nil && line != greeting {
		return "", fmt.Errorf("%q does not speak %s: it said %q", c.Name(), greeting, line)
	}
	if err == nil {
		c.asked = true
		_, err = c.WriteString(command + "\n")
	}
	if err == nil {
		line, err = readLine(lines)
	}
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return "", fmt.Errorf("%q did not answer %s within %v; is the script calling check()?", c.Name(), command, c.limit)
	case err != nil:
		return "", fmt.Errorf("%q hung up before it answered %s: %w", c.Name(), command, err)
	}
	return line, nil
}

// readLine takes what there is of a line that is too long, or has no end.
func readLine(r *bufio.Reader) (string, error) {
	line, err := r.ReadSlice('\n')
	if errors.Is(err, bufio.ErrBufferFull) || errors.Is(err, io.EOF) && len(line) > 0 {
		err = nil
	}
	return display.OneLine(string(line)), err
}

// joined is errors.Join on one line.
func joined(errs ...error) error {
	var all error
	for _, err := range errs {
		if all == nil {
			all = err
		} else if err != nil {
			all = fmt.Errorf("%w; %w", all, err)
		}
	}
	return all
}
