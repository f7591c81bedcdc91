package input

import (
	"io"
	"os"
	"os/signal"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// Given is the open files that a foreground task inherits, as they were at first. A nil one has none.
type Given struct {
	offsets map[int]int64 // of files
	waiting map[int]int   // in pipes
	written chan os.Signal
	passed  atomic.Bool
}

// Watch notes the state of standard input, of the descriptors that a script can
// redirect, and of those that the arguments name.
func Watch(args []string) *Given {
	g := &Given{offsets: map[int]int64{}, waiting: map[int]int{}, written: make(chan os.Signal, 1)}
	for _, fd := range append([]int{0, 3, 4, 5, 6, 7, 8, 9}, named(args)...) {
		var info unix.Stat_t
		own, _ := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
		flags, _ := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
		if unix.Fstat(fd, &info) != nil || own&unix.FD_CLOEXEC != 0 || flags&unix.O_ACCMODE == unix.O_WRONLY {
			continue
		}
		switch kind := info.Mode & unix.S_IFMT; {
		case kind == unix.S_IFREG && flags&unix.O_ACCMODE == unix.O_RDONLY:
			g.offsets[fd], _ = unix.Seek(fd, 0, io.SeekCurrent) // a file can always tell
		case kind == unix.S_IFIFO || kind == unix.S_IFSOCK && fd == 0:
			// What passes through a pipe leaves no trace, but raises SIGIO.
			signal.Notify(g.written, unix.SIGIO)
			_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETOWN, os.Getpid()) // neither fails on an open pipe
			_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFL, flags|unix.O_ASYNC)
			g.waiting[fd] = waiting(fd)
		}
	}
	go func() {
		<-g.written
		g.passed.Store(true)
		// Once is enough, and a stream would raise one for each write.
		for fd := range g.waiting {
			flags, _ := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
			_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFL, flags&^unix.O_ASYNC)
		}
	}()
	return g
}

// Rewind puts the files back as they were, for another attempt.
func (g *Given) Rewind() {
	if g == nil {
		return
	}
	for fd, offset := range g.offsets {
		_, _ = unix.Seek(fd, offset, io.SeekStart) // it has been there
	}
}

// Spent reports whether a task may have taken something from a pipe.
func (g *Given) Spent() bool {
	if g == nil {
		return false
	}
	for fd, bytes := range g.waiting {
		if waiting(fd) != bytes {
			return true
		}
	}
	return len(g.written) > 0 || g.passed.Load()
}
