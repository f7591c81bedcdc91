package terminal

import (
	"bytes"
	"errors"
	"time"

	"golang.org/x/sys/unix"
)

const terminalFlags = unix.O_RDWR | unix.O_NOCTTY | unix.O_CLOEXEC

// openPty returns the master side of a new pseudo-terminal.
func openPty() (int, error) {
	master, err := unix.Open("/dev/ptmx", terminalFlags|unix.O_NONBLOCK, 0)
	if err != nil {
		return -1, err
	}
	if err := unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0); err != nil {
		unix.Close(master)
		return -1, err
	}
	return master, nil
}

func openSlave(master, flags int) (int, error) {
	number, err := unix.IoctlGetUint32(master, unix.TIOCGPTN)
	if err != nil {
		return -1, err
	}
	return unix.Open("/dev/pts/"+itoa(int(number)), terminalFlags|flags, 0)
}

// getModes returns nil for what is no terminal, or no longer one.
func getModes(fd int) *unix.Termios {
	modes, err := unix.IoctlGetTermios(fd, unix.TCGETS)
	if err != nil {
		return nil
	}
	return modes
}

func setModes(fd int, modes *unix.Termios) {
	_ = unix.IoctlSetTermios(fd, unix.TCSETS, modes) // a closed terminal is noticed elsewhere
}

// replaceModes does nothing if somebody else has set their modes since ours.
func replaceModes(fd int, ours, next *unix.Termios) bool {
	modes := getModes(fd)
	if ours == nil || modes == nil || *modes != *ours {
		return false
	}
	setModes(fd, next)
	return true
}

func isTerminal(fd int) bool { return getModes(fd) != nil }

func isClosed(terminal int) bool { return ready(terminal, 0, 0)&unix.POLLHUP != 0 }

func has(modes *unix.Termios, localFlags uint32) bool {
	return modes != nil && modes.Lflag&localFlags == localFlags
}

// translates reports whether the terminal turns \n into \r\n.
func translates(modes *unix.Termios) bool {
	return modes != nil && modes.Oflag&(unix.OPOST|unix.ONLCR) == unix.OPOST|unix.ONLCR
}

func untranslated(modes unix.Termios) *unix.Termios {
	modes.Oflag &^= unix.OPOST
	return &modes
}

// untranslate turns \r\n back into \n, in place.
func untranslate(data []byte) []byte {
	out := data[:0]
	for {
		i := bytes.Index(data, []byte("\r\n"))
		if i < 0 {
			return append(out, data...)
		}
		out, data = append(append(out, data[:i]...), '\n'), data[i+2:]
	}
}

func foregroundGroup(fd int) (int, error) {
	group, err := unix.IoctlGetUint32(fd, unix.TIOCGPGRP)
	return int(group), err
}

// inForeground is also true of a terminal that does not control this process,
// since no job control stands in the way there.
func inForeground(fd int) bool {
	group, err := foregroundGroup(fd)
	return errors.Is(err, unix.ENOTTY) || err == nil && group == unix.Getpgrp()
}

// beingRead reports whether something is blocked reading the terminal, of which
// slave is a private non-blocking open. A blocked reader holds a lock that even
// an empty read needs.
func beingRead(slave int) bool {
	_, err := unix.Read(slave, nil)
	return errors.Is(err, unix.EAGAIN)
}

// readersShow tries beingRead on a terminal of its own. Linux does not promise
// that it works, and sandboxes that imitate Linux differ.
func readersShow() bool {
	master, err := openPty()
	if err != nil {
		return false
	}
	defer unix.Close(master) // which also ends the read
	probe, err := openSlave(master, unix.O_NONBLOCK)
	if err != nil {
		return false
	}
	defer unix.Close(probe)
	reader, err := openSlave(master, 0)
	if err != nil {
		return false
	}
	go func() {
		defer unix.Close(reader)
		_, _ = unix.Read(reader, make([]byte, 1))
	}()
	for range 500 {
		if beingRead(probe) {
			return true
		}
		time.Sleep(time.Millisecond)
	}
	return false
}

// endInput answers a task that waits for keys which cannot come, as /dev/null would.
// It keeps an end of file ready, since a keeper, being in the background of its
// own terminal, may not try beingRead.
func endInput(master, slave int) {
	if modes := getModes(master); modes != nil && ready(slave, unix.POLLIN, 0) == 0 {
		writeAll(master, []byte{modes.Cc[unix.VEOF]}, 0)
	}
}
