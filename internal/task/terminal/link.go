package terminal

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/sys/proc"
)

// frontLink is the keeper's side of a front. While the front is there it relays
// the pty's output. After that the keeper does. All of it goes to the transcript.
type frontLink struct {
	console                         *Console
	pid                             int
	socket, master, slave, terminal int
	replaced                        [3]bool
	streams                         [3]int // where the caller's own are
	transcript                      *transcript
	gone                            chan struct{} // closed when the front is

	mu          sync.Mutex
	pumps       []*pump
	ptyClosed   bool
	terminalOff bool
	standIn     func() // starts reading in the place of a filter that has died
}

// attach makes the front's pty this process's terminal. With no front it returns nil.
func attach(c *Console) (*frontLink, error) {
	description, fronted := os.LookupEnv(FrontVariable)
	if !fronted {
		return nil, nil
	}
	behindFront = true
	l := &frontLink{console: c, streams: [3]int{0, 1, 2}, gone: make(chan struct{})}
	var replace int
	_, err := fmt.Sscanf(description, frontFormat, &l.pid, &replace, &l.socket, &l.master, &l.terminal)
	err = errors.Join(err, os.Unsetenv(FrontVariable))
	if err == nil {
		l.slave, err = openSlave(l.master, 0)
	}
	if err == nil {
		err = unix.IoctlSetInt(l.slave, unix.TIOCSCTTY, 0)
	}
	for fd := range l.replaced {
		l.replaced[fd] = replace>>fd&1 != 0
		if l.replaced[fd] && err == nil {
			err = unix.Dup2(l.slave, fd)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("cannot set up the task's terminal (%w); try --tty never", err)
	}
	for _, fd := range []int{l.socket, l.master, l.terminal} {
		unix.CloseOnExec(fd)
	}
	proc.SetName("gpurun")
	l.transcript = newTranscript(l.master)
	return l, nil
}

func (l *frontLink) attached() bool {
	if l == nil {
		return false
	}
	select {
	case <-l.gone:
		return false
	default:
		return true
	}
}

func (l *frontLink) closed() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.ptyClosed
}

func (l *frontLink) send(k kind, text string) bool { return l.attached() && post(l.socket, k, text) }

// say reports whether it has dealt with the line.
func (l *frontLink) say(line string) bool {
	if l == nil {
		return false
	}
	defer l.transcript.say(line)
	l.awaitHandOver()
	if l.send(say, line) {
		return true
	}
	l.flush()
	if !l.replaced[2] && !l.lostTerminal() {
		return false
	}
	l.emit([]byte(line + "\n"))
	return true
}

// started says that the task is running.
func (l *frontLink) started(pid int) {
	if l != nil {
		l.transcript.change(func() { l.transcript.task = pid })
		l.send(taskStarted, itoa(pid))
	}
}

// ended says that its last process is gone.
func (l *frontLink) ended() {
	if l == nil {
		return
	}
	l.flush()
	t := l.transcript
	t.change(func() { t.task, t.draining = 0, t.draining+1 })
	if !l.send(taskEnded, "") {
		t.drained(1)
	}
}

func (l *frontLink) listen() {
	defer func() {
		l.flush()
		l.transcript.drained(allAttempts)
	}()
	var taken [2]unix.Termios
	buffer := make([]byte, 1+batchSize+chunkSize)
	for {
		switch k, text := receive(l.socket, buffer); k {
		case signalled:
			l.console.deliver(syscall.Signal(text[0]))
		case relayed:
			l.transcript.output(text)
		case missed:
			l.transcript.say(fmt.Sprintf("%swarning: %s bytes of output could not be written here",
				l.console.options.Prefix, text))
		case echoed, typed:
			l.transcript.pressed(keystroke{k == typed, text})
		case drained:
			l.transcript.drained(1)
		case modesTaken:
			_, _ = binary.Decode(text, binary.NativeEndian, &taken) // the front encoded the same type
		case filterFound:
			var filter proc.Process
			var fd int
			if _, err := fmt.Sscan(string(text), &filter.PID, &filter.Start, &fd); err == nil {
				l.standInFor(filter, fd)
			}
		case hungUp, hungUpInteractive:
			l.hangUp(k == hungUpInteractive)
			return
		default:
			if !replaceModes(l.terminal, &taken[1], &taken[0]) {
				replaceModes(l.terminal, untranslated(taken[1]), &taken[0]) // it died in a bulk write
			}
			l.takeOver()
			l.console.deliver(unix.SIGTERM)
			return
		}
	}
}

func (l *frontLink) hangUp(interactive bool) {
	t := l.transcript
	t.change(func() {
		// A session that has had a visitor is no longer that terminal's alone.
		interactive = interactive && t.typists == 0 && t.left.IsZero()
		if interactive {
			t.master, t.held = -1, nil
		} else if t.log != nil {
			t.log.KeepAll()
		}
	})
	l.mu.Lock()
	l.terminalOff, l.ptyClosed = true, interactive
	unix.Close(l.terminal)
	l.mu.Unlock()
	if interactive {
		close(l.gone)
		unix.Close(l.master)
		l.console.deliver(unix.SIGHUP)
		return
	}
	l.takeOver()
}

// takeOver relays the pty in the front's place.
func (l *frontLink) takeOver() {
	l.addPump(l.master, l.unattended, func(data []byte) {
		l.transcript.output(slices.Clone(data))
		data = untranslate(data)
		if l.console.options.Copy != nil {
			_, _ = l.console.options.Copy.Write(data) // a full disk must not stop the task
		}
		l.emit(data)
	})
	close(l.gone)
	l.console.deliver(unix.SIGCONT) // nobody is left to type fg
}

func (l *frontLink) addPump(from int, idle func(), deliver func([]byte)) {
	p := startPump(from, idle, func(data []byte) bool {
		deliver(data)
		return true
	})
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pumps = append(l.pumps, p)
}

func (l *frontLink) lostTerminal() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.terminalOff
}

// emit writes to the terminal while there is one.
func (l *frontLink) emit(data []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.terminalOff = l.terminalOff || len(writeAll(l.terminal, data, 5*time.Second)) > 0
}

// terminalClosed does not depend on the front having noticed.
func (l *frontLink) terminalClosed() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.terminalOff || isClosed(l.terminal)
}

// awaitHandOver waits for a front that has yet to notice that its terminal has
// closed. What was left to it now would be lost.
func (l *frontLink) awaitHandOver() {
	if l.attached() && l.terminalClosed() {
		l.console.Continue()
		select {
		case <-l.gone:
		case <-time.After(5 * time.Second):
		}
	}
}

func (l *frontLink) flush() {
	if l == nil {
		return
	}
	l.awaitHandOver()
	l.mu.Lock()
	standIn := l.standIn
	l.mu.Unlock()
	if standIn != nil && !l.attached() {
		standIn()
	}
	l.mu.Lock()
	pumps := l.pumps
	l.mu.Unlock()
	for _, p := range pumps {
		p.flush()
	}
}

// standInFor guards against `gpurun train | tee log` losing its terminal, which
// kills tee, and then the task by SIGPIPE. We hold the pipe open too. If the
// filter goes with the terminal we read on in its place, and otherwise let go.
func (l *frontLink) standInFor(filter proc.Process, fd int) {
	pipe, err := unix.Open("/proc/self/fd/"+itoa(l.streams[fd]), unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	var settled sync.Once
	standIn := func() {
		if !proc.Alive(filter.PID, filter.Start) {
			settled.Do(func() {
				l.addPump(pipe, nil, func(data []byte) {
					l.transcript.piped(data)
					l.emit(data)
				})
			})
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.standIn = standIn
	go func() {
		proc.AwaitDeath(filter)
		select {
		case <-l.gone:
		case <-time.After(time.Second):
		}
		if !l.attached() || l.terminalClosed() {
			standIn()
		}
		settled.Do(func() { unix.Close(pipe) })
	}()
}
