package pause

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const peerLimit = 5 * time.Second

// standIn is the server behind our own entry on the stack. A script that
// borrows the GPU pauses the top of the stack, which may be us. We hold no GPU
// memory, so we agree at once, and the job under us stays paused either way.
type standIn struct {
	Server
	listener *os.File
	paused   atomic.Bool
}

func serveStandIn(dir string) (*standIn, error) {
	fd, err := newSocket()
	if err != nil {
		return nil, err
	}
	s := &standIn{Server: Server{PID: os.Getpid()}}
	// Set before bind, so the socket is never open to other users.
	err = unix.Fchmod(fd, 0o600)
	if err == nil {
		s.Socket, err = bindFree(fd, dir)
	}
	if err == nil {
		err = unix.Listen(fd, 64)
	}
	if err != nil {
		unix.Close(fd)
		return nil, fmt.Errorf("cannot listen in %s: %w", dir, err)
	}
	s.listener = os.NewFile(uintptr(fd), s.Socket)
	go s.accept()
	return s, nil
}

func bindFree(fd int, dir string) (path string, err error) {
	for n := range 1000 {
		path = fmt.Sprintf("%s/gpu_pause.%d.%d.sock", dir, os.Getpid(), n)
		if n == 0 {
			path = fmt.Sprintf("%s/gpu_pause.%d.sock", dir, os.Getpid())
		}
		err = unix.Bind(fd, &unix.SockaddrUnix{Name: path})
		if !errors.Is(err, unix.EADDRINUSE) {
			break
		}
	}
	return path, err
}

func (s *standIn) accept() {
	raw, err := s.listener.SyscallConn()
	for err == nil {
		err = raw.Read(func(listener uintptr) bool {
			fd, _, err := unix.Accept4(int(listener), unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK)
			if err == nil {
				go s.serve(fd)
			}
			return err == nil
		})
	}
}

func (s *standIn) serve(fd int) {
	peer, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	f := os.NewFile(uintptr(fd), s.Socket)
	defer f.Close()
	if err != nil || peer.Uid != 0 && int(peer.Uid) != os.Geteuid() || f.SetDeadline(time.Now().Add(peerLimit)) != nil {
		return
	}
	if _, err := f.WriteString(greeting + "\n"); err != nil {
		return
	}
	if command, err := readLine(bufio.NewReaderSize(f, maxLine)); err == nil {
		_, _ = f.WriteString(s.reply(strings.ToLower(command)) + "\n")
	}
}

func (s *standIn) reply(command string) string {
	switch command {
	case "pause":
		if s.paused.Swap(true) {
			return "already_paused"
		}
		return "ok"
	case "resume":
		if s.paused.Swap(false) {
			return "ok"
		}
		return "not_paused"
	case "status":
		if s.paused.Load() {
			return "paused"
		}
		return "running"
	}
	return "unknown_command"
}

func (s *standIn) close() {
	os.Remove(s.Socket)
	s.listener.Close()
}
