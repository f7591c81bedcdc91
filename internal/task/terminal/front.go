package terminal

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/sys/proc"
	"gpurun/internal/sys/sigaction"
)

// standInFront starts this program again, with the same arguments, as a keeper in a
// session of its own, and stands between it and the terminal until it exits.
// The caller should then exit with the result.
//
// It returns false when the caller is to be the keeper itself: there is no
// terminal, none can be made, or the caller is what a front has started.
func standInFront(options Options) (result Result, fronted bool) {
	if Fronted() || options.TTY == "never" {
		return Result{}, false
	}
	terminal, replace := findTerminal()
	if terminal < 0 && options.TTY != "always" {
		return Result{}, false
	}
	f := &front{options: options, terminal: terminal, in: terminal, out: terminal, speaker: newSpeaker(2)}
	if terminal < 0 {
		f.in, f.out, replace = 0, 1, 0b111
	}
	_, err := foregroundGroup(terminal)
	f.controlling = err == nil
	f.alone = f.controlling && replace&0b110 == 0b110 && unix.Getpgrp() == os.Getpid()
	if err := f.start(replace); errors.Is(err, unix.EAGAIN) {
		f.speaker.say(options.Prefix + proc.Limit)
		return Result{Code: 125}, true // the task could not start either
	} else if err != nil {
		f.speaker.say(fmt.Sprintf("%sthe task gets no terminal of its own: %v", options.Prefix, err))
		return Result{}, false
	}
	return f.run(), true
}

// Fronted reports whether a front has started this process, until its console is opened.
func Fronted() bool { return os.Getenv(FrontVariable) != "" }

// findTerminal opens the user's terminal, and says by a bit each which of the
// standard descriptors lead to it. With none it returns -1.
func findTerminal() (terminal, replace int) {
	terminal, err := unix.Open("/dev/tty", terminalFlags|unix.O_NONBLOCK, 0)
	for fd := 2; fd >= 0; fd-- {
		if !isTerminal(fd) {
			continue
		}
		if err != nil {
			// After su it cannot be opened again by name.
			terminal, err = unix.Open("/proc/self/fd/"+itoa(fd), terminalFlags|unix.O_NONBLOCK, 0)
			if err != nil {
				terminal, err = unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 3)
			}
		}
		ours, _ := unix.IoctlGetUint32(terminal, unix.TIOCGDEV)
		if its, _ := unix.IoctlGetUint32(fd, unix.TIOCGDEV); its == ours {
			replace |= 1 << fd
		}
	}
	if err != nil {
		return -1, 0
	}
	if replace == 0 && signal.Ignored(unix.SIGHUP) {
		unix.Close(terminal) // nohup has cut the ties already
		return -1, 0
	}
	return terminal, replace
}

type front struct {
	options     Options
	terminal    int // or -1, when TTY is "always" without one
	controlling bool
	alone       bool // the shell's job is this process only, not a pipeline or a script
	in, out     int
	master      int
	probe       int // a private open of the pty's slave
	socket      int
	keeper      int
	task        int // its pid, while it runs
	signals     int // a pipe, with a byte for each
	speaker     speaker
	buffer      []byte
	batch       []byte // output that the keeper has yet to be sent
	unreported  int    // bytes of output that it never will be
	detached    bool
	suspended   atomic.Bool // by Ctrl-Z, now or when the terminal closed
	keyboard
	pipeline
}

func (f *front) start(replace int) (err error) {
	f.master, err = openPty()
	if err != nil {
		return fmt.Errorf("open a pseudo-terminal: %w", err)
	}
	f.probe, err = openSlave(f.master, unix.O_NONBLOCK)
	if err != nil {
		return fmt.Errorf("open a pseudo-terminal: %w", err)
	}
	f.copyModes()
	f.copySize()
	sockets, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(sockets[1])
	var pipe [2]int
	if err := unix.Pipe2(pipe[:], unix.O_CLOEXEC|unix.O_NONBLOCK); err != nil {
		return err
	}
	f.socket, f.signals, f.buffer = sockets[0], pipe[0], make([]byte, chunkSize)
	f.checkSoon()
	f.keeper, err = proc.Spawn("/proc/self/exe", os.Args, nil, []int{sockets[1], f.master, f.out},
		&syscall.SysProcAttr{Setsid: true}, "",
		func(fds []int) []string {
			return append(os.Environ(),
				FrontVariable+"="+fmt.Sprintf(frontFormat, os.Getpid(), replace, fds[0], fds[1], fds[2]))
		})
	if err == nil {
		f.catchSignals(pipe[1])
	}
	return err
}

func (f *front) catchSignals(pipe int) {
	signals := make(chan os.Signal, 16)
	notify(signals, unix.SIGINT, unix.SIGHUP, unix.SIGTERM, unix.SIGTSTP, unix.SIGCONT, unix.SIGWINCH, unix.SIGQUIT,
		unix.SIGUSR1, unix.SIGUSR2)
	// The keeper has been started, so nothing inherits this.
	signal.Ignore(unix.SIGTTOU, unix.SIGTTIN)
	go func() {
		for received := range signals {
			sig := received.(syscall.Signal)
			if sig == unix.SIGTERM && f.suspended.Load() && isClosed(f.terminal) {
				sig = unix.SIGHUP // bash ends its stopped jobs if it reads end of file before its own SIGHUP
			}
			switch sig {
			case unix.SIGTERM, unix.SIGQUIT, unix.SIGUSR1, unix.SIGUSR2:
				f.tell(sig) // even while the terminal takes no output
			default:
				writeAll(pipe, []byte{byte(sig)}, 0)
			}
		}
	}()
}

func (f *front) tell(sig syscall.Signal) { post(f.socket, signalled, string([]byte{byte(sig)})) }

func (f *front) run() Result {
	const socket, signals, terminal, input, master = 0, 1, 2, 3, 4
	for {
		fds := []unix.PollFd{
			{Fd: int32(f.socket), Events: unix.POLLIN}, {Fd: int32(f.signals), Events: unix.POLLIN}, {Fd: -1},
			{Fd: -1}, {Fd: -1},
		}
		timeout := forever
		if !f.detached {
			fds[terminal].Fd = int32(f.terminal) // for POLLHUP
		}
		if !f.detached && (f.task != 0 || f.looks < maxLooks) {
			timeout = f.checkWhenDue()
		}
		if !f.detached {
			fds[master] = unix.PollFd{Fd: int32(f.master), Events: unix.POLLIN}
		}
		if f.task != 0 && !f.detached {
			if len(f.unsentKeys) > 0 {
				fds[master].Events |= unix.POLLOUT
			} else if f.listening {
				fds[input] = unix.PollFd{Fd: int32(f.in), Events: unix.POLLIN}
			}
		}
		if len(f.batch) > 0 {
			timeout = minCheck
		}
		if n, err := unix.Poll(fds, int(timeout.Milliseconds())); err != nil {
			continue
		} else if n == 0 {
			f.reportOutput()
		}
		switch {
		case fds[terminal].Revents != 0 && !f.detached:
			f.hangUp()
		case fds[signals].Revents != 0:
			if !f.handleSignal() {
				return Result{Code: 128 + int(unix.SIGHUP)}
			}
		case fds[socket].Revents != 0:
			if !f.handleMessage() {
				return f.finish()
			}
		default:
			if fds[input].Revents != 0 {
				f.readKeys()
			}
			f.unsentKeys = writeAll(f.master, f.unsentKeys, 0)
			// Output waits for the word that the task has started. If none comes, it is
			// from a keeper that is crashing, and that would never get to exit.
			if fds[master].Revents&unix.POLLIN != 0 && (f.task != 0 || ready(f.socket, unix.POLLIN, time.Second) == 0) {
				f.relay()
			}
		}
	}
}

// handleSignal reports whether the front is to stay.
func (f *front) handleSignal() bool {
	var received [1]byte
	if n, _ := unix.Read(f.signals, received[:]); n != 1 {
		return true
	}
	switch syscall.Signal(received[0]) {
	case unix.SIGINT:
		f.speaker.midLine = !f.speaker.shown // after the terminal's own ^C
		if f.climbsLadder() {
			f.tell(unix.SIGINT)
		} else {
			f.signalForeground(unix.SIGINT)
		}
	case unix.SIGTSTP:
		f.speaker.midLine = !f.speaker.shown
		if isDeaf(f.task) {
			f.tell(unix.SIGTSTP)
		} else {
			f.signalForeground(unix.SIGTSTP)
		}
	case unix.SIGHUP:
		// With no SIGHUP the caller may live on, and want the exit code.
		f.hangUp()
		return false
	default:
		f.copySize()
		f.checkSoon()
	}
	return true
}

func (f *front) signalForeground(sig syscall.Signal) {
	group, err := foregroundGroup(f.master)
	if err != nil || group <= 1 {
		return
	}
	if member, found := proc.Member(group); found {
		_ = member.SignalGroup(sig) // it may have just gone
	}
}

// handleMessage reports whether the keeper is still there.
func (f *front) handleMessage() bool {
	k, data := receive(f.socket, f.buffer)
	text := string(data)
	switch k {
	case say:
		f.drain()
		if f.speaker.midLine && !f.speaker.terminal && len(f.filters) > 0 {
			writeAll(f.out, []byte("\r\n"), 0) // the words come back to the terminal through tee
		}
		f.speaker.say(text)
	case progress:
		f.speaker.progress(text)
	case taskStarted:
		f.speaker.progress("")
		f.task, _ = strconv.Atoi(text)
		f.started, f.settled = time.Now(), false
		time.AfterFunc(20*time.Millisecond, proc.ReserveThreads)
		f.checkSoon()
	case taskEnded:
		f.drain()
		f.task = 0
		f.report(drained, nil)
		f.resetModes()
	case suspend:
		f.suspend()
	}
	return k != 0
}

func (f *front) suspend() {
	f.drain()
	f.reportOutput()
	f.speaker.progress("")
	f.suspended.Store(true)
	typed := f.relaying
	f.resetModes()
	if typed && f.controlling {
		f.awaitFilters(time.Second)
		sigaction.SendToOthers(unix.SIGTSTP) // as the terminal would have
	}
	sigaction.Raise(unix.SIGTSTP)
	if f.controlling {
		// If it was the keeper that woke us, a stopped tee would block the task.
		sigaction.SendToOthers(unix.SIGCONT)
	}
	f.suspended.Store(isClosed(f.terminal))
	f.copySize()
	f.check()
	f.tell(unix.SIGCONT)
}

// hangUp leaves the job to its keeper.
func (f *front) hangUp() {
	if f.detached {
		return
	}
	k := hungUp
	if f.task != 0 && f.atPrompt() {
		k = hungUpInteractive
	}
	f.resetModes()
	f.detached, f.task = true, 0
	unix.Close(f.master)
	f.master = -1
	f.report(k, nil)
}

// atPrompt tells a session, which ends with its terminal, from a job that has
// been let go on after a visit to the debugger, or has come to one with nobody there.
func (f *front) atPrompt() bool {
	if f.settled {
		return false
	}
	group, _ := foregroundGroup(f.master)
	return !has(getModes(f.master), unix.ICANON) || f.interactive && (group != f.task || beingRead(f.probe))
}

func (f *front) finish() Result {
	f.drain()
	f.speaker.progress("")
	f.resetModes()
	f.speaker.flush(forever)
	var status unix.WaitStatus
	for {
		if _, err := unix.Wait4(f.keeper, &status, 0, nil); !errors.Is(err, unix.EINTR) {
			break
		}
	}
	result := Result{Code: proc.ExitCode(status), Interrupted: status.Signal() == unix.SIGINT}
	if result.Interrupted && f.typedInterrupt && f.controlling {
		// The calling script has not seen the Ctrl-C, and would go on.
		unix.Close(1)
		unix.Close(2)
		f.awaitFilters(5 * time.Second)
		f.awaitReaping()
		sigaction.SendToOthers(unix.SIGINT)
		f.interruptShell()
	}
	return result
}
