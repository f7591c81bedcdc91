package local

import (
	"bufio"
	"errors"
	"os"
	"os/exec"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/job"
	"gpurun/internal/sys/proc"
	"gpurun/internal/sys/wire"
)

// A link is a keeper's line to a supervisor. Nothing on it waits long for that,
// which may be stopped.
type link struct {
	process proc.Process
	socket  *os.File
	outbox  errands
	inbox   errands

	asking    sync.Mutex
	questions int
	answers   chan message

	mu       sync.Mutex
	listener func(message) // hears the news. A zero message says that the supervisor has died
	dead     bool
	idle     *time.Timer
}

// noSupervisor says that a task has not failed, since gpurun could not get as far as starting it.
type noSupervisor struct{ cause error }

func (e noSupervisor) Error() string { return "cannot start its supervisor: " + e.cause.Error() }

var (
	errNoRoom         = noSupervisor{errors.New(proc.Limit)}
	errSupervisorDied = noSupervisor{errors.New("it died as it started, perhaps because " + proc.Limit)}
)

// startSupervisor starts one. Its life is its link's: it goes when that is closed.
func startSupervisor(isApart bool) (*link, error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, noSupervisor{err}
	}
	_ = unix.SetNonblock(ends[0], true) // of a socket that we have just made
	ours, theirs := os.NewFile(uintptr(ends[0]), "supervisor"), os.NewFile(uintptr(ends[1]), "keeper")
	defer theirs.Close()
	cmd := &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{supervisorName}, Stdin: theirs, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	env := job.Env(os.Environ())
	if isApart {
		cmd.Args, env = append(cmd.Args, apart), childEnv()
	}
	// With a processor to spare, Go's runtime polls for 10 ms whenever this one waits in a system call.
	cmd.Env = env.With("GOMAXPROCS=1")
	if err := cmd.Start(); err != nil {
		ours.Close()
		if errors.Is(err, unix.EAGAIN) {
			return nil, errNoRoom
		}
		return nil, noSupervisor{err}
	}
	l := &link{process: proc.Child(cmd.Process.Pid), socket: ours, answers: make(chan message, 1)}
	go func() {
		l.read()
		_ = cmd.Wait() // only after this has the keeper inherited its children
		l.mu.Lock()
		l.dead = true
		l.mu.Unlock()
		close(l.answers)
		l.deliver(message{})
	}()
	return l, nil
}

func (l *link) read() {
	lines := bufio.NewReader(l.socket)
	for {
		line, err := lines.ReadString('\n')
		var m message
		if err != nil || wire.Unmarshal(line, &m) != nil {
			return
		}
		if m.Kind != newsAnswer {
			l.deliver(m)
			continue
		}
		select {
		case <-l.answers: // it came too late
		default:
		}
		l.answers <- m
	}
}

// deliver does not wait for the listener, which may itself be waiting for an answer.
func (l *link) deliver(m message) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if listener := l.listener; listener != nil {
		l.inbox.do(func() { listener(m) })
	}
}

// listen reports whether the supervisor still lives.
func (l *link) listen(listener func(message)) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.listener = listener
	return !l.dead
}

// send needs no check: a supervisor that has gone is reported by the reader.
func (l *link) send(m message) {
	l.outbox.do(func() { _, _ = l.socket.Write(m.encode()) })
}

// hand sends descriptors with a message. It takes copies, so the caller may close its own.
func (l *link) hand(m message, fds ...int) error {
	var copies []int
	closeCopies := func() {
		for _, fd := range copies {
			unix.Close(fd)
		}
	}
	for _, fd := range fds {
		dup, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 3)
		if err != nil {
			closeCopies()
			return os.NewSyscallError("dup", err)
		}
		copies = append(copies, dup)
	}
	m.Number = len(copies)
	line := m.encode()
	l.outbox.do(func() {
		defer closeCopies()
		raw, _ := l.socket.SyscallConn() // fails only for a nil file
		sent := 0
		_ = raw.Write(func(socket uintptr) bool {
			var err error
			sent, err = unix.SendmsgN(int(socket), line, unix.UnixRights(copies...), nil, unix.MSG_NOSIGNAL)
			return err != unix.EAGAIN //nolint:errorlint // a bare errno
		})
		if sent > 0 && sent < len(line) {
			_, _ = l.socket.Write(line[sent:])
		}
	})
	return nil
}

// steer sends an order that even a stopped supervisor must hear.
func (l *link) steer(m message) {
	l.send(m)
	l.wake()
}

func (l *link) wake() {
	_ = l.process.Signal(syscall.SIGCONT) // it may have just gone
}

// ask puts a question, and reports whether the answer has come in time.
func (l *link) ask(kind messageKind, timeout time.Duration) (message, bool) {
	l.asking.Lock()
	defer l.asking.Unlock()
	l.questions++
	l.steer(message{Kind: kind, Number: l.questions})
	for limit := time.After(timeout); ; {
		select {
		case m, open := <-l.answers:
			if !open || m.Number == l.questions {
				return m, open
			}
		case <-limit:
			return message{}, false
		}
	}
}

// Ask implements task, as do the five after it.
func (l *link) Ask(sig syscall.Signal)    { l.steer(message{Kind: doAsk, Number: int(sig)}) }
func (l *link) Kill()                     { l.steer(message{Kind: doKill}) }
func (l *link) Signal(sig syscall.Signal) { l.steer(message{Kind: doSignal, Number: int(sig)}) }
func (l *link) Thaw()                     { l.steer(message{Kind: doThaw}) }
func (l *link) Freeze()                   { l.ask(askFreeze, time.Second) }

func (l *link) PIDs() []int {
	answer, _ := l.ask(askPIDs, time.Minute)
	return answer.PIDs
}

func (l *link) close() {
	l.outbox.do(func() { l.socket.Close() })
	l.wake()
}

// supervisors are those of one job or sweep. One that has done is kept for a
// moment, for the next run.
type supervisors struct {
	apart bool

	mu   sync.Mutex
	idle []*link
	busy int
}

// threadsForARun is room for a supervisor, and for a small task to start children.
const threadsForARun = 40

func (p *supervisors) take() (*link, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.idle) > 0 {
		l := p.idle[len(p.idle)-1]
		p.idle = p.idle[:len(p.idle)-1]
		if l.idle.Stop() && l.listen(nil) {
			p.busy++
			return l, nil
		}
		l.close()
	}
	// Those that have only just started may not have all their threads yet.
	if p.busy > 0 && !proc.RoomFor(threadsForARun+min(p.busy, 4)*threadsForARun/4) {
		return nil, errNoRoom
	}
	l, err := startSupervisor(p.apart)
	if err == nil {
		p.busy++
	}
	return l, err
}

// giveBack has a supervisor forget its assignment, so that it no longer takes the keeper's place.
func (p *supervisors) giveBack(l *link) {
	l.listen(nil)
	l.send(message{Kind: doForget})
	p.mu.Lock()
	defer p.mu.Unlock()
	p.busy--
	p.idle = append(p.idle, l)
	l.idle = time.AfterFunc(2*time.Second, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if i := slices.Index(p.idle, l); i >= 0 {
			p.idle = slices.Delete(p.idle, i, i+1)
			l.close()
		}
	})
}

// count is how many there are.
func (p *supervisors) count() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.busy + len(p.idle)
}

// dismiss lets the idle ones go, and sees their last orders off.
func (p *supervisors) dismiss() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, l := range p.idle {
		l.close()
		l.outbox.finish(time.Second)
	}
	p.idle = nil
}
