package terminal

import (
	"time"

	"golang.org/x/sys/unix"
)

// A speaker prints our own words. It writes with bare system calls, because
// package os would kill the process when standard error is a closed pipe.
type speaker struct {
	fd       int
	terminal bool
	midLine  bool // the cursor stands after other output
	shown    bool // a progress line is on the screen
	begun    bool // there has been one
	unsent   []byte
}

func newSpeaker(fd int) speaker { return speaker{fd: fd, terminal: isTerminal(fd)} }

const eraseLine = "\r\x1b[K"

func (s *speaker) say(line string) {
	s.progress("")
	newline := "\n"
	if modes := getModes(s.fd); modes != nil && !translates(modes) {
		newline = "\r\n"
	}
	if s.midLine && s.terminal {
		line = newline + line
	}
	s.midLine = false
	s.unsent = append(s.unsent, line+newline...)
	s.flush(200 * time.Millisecond)
}

func (s *speaker) progress(line string) {
	if !s.terminal || line == "" && !s.shown {
		return
	}
	first := !s.begun
	s.shown, s.begun = false, true
	if !inForeground(s.fd) || len(s.unsent) > 0 {
		if first {
			s.say(line) // it cannot be kept up to date over the shell's prompt
		}
		return
	}
	if size, err := unix.IoctlGetWinsize(s.fd, unix.TIOCGWINSZ); err == nil && size.Col > 1 {
		// A line that wraps could not be erased.
		if runes := []rune(line); len(runes) >= int(size.Col) {
			line = string(runes[:size.Col-1])
		}
	}
	s.shown, s.midLine = line != "", false
	writeAll(s.fd, []byte(eraseLine+line), 0)
}

func (s *speaker) flush(timeout time.Duration) {
	if len(s.unsent) > 0 && ready(s.fd, unix.POLLOUT, timeout) != 0 {
		writeAll(s.fd, s.unsent, forever)
		s.unsent = nil
	}
}
