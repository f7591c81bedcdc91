package terminal

import (
	"errors"
	"io"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/sys/proc"
	"gpurun/internal/sys/sigaction"
)

// Options say how a keeper and its front meet their user.
type Options struct {
	// TTY is "always" to give the task a terminal and the keyboard in any case,
	// "never", or anything else to do so when it seems to be wanted.
	TTY string

	Prefix string // of each line that is said
	Quiet  bool   // leave out what this package would only mention

	// Words, if set, gets what is said, in the place of standard error.
	Words io.Writer

	// Copy, if set, also gets the task's output.
	Copy io.Writer
}

// Keep has keep called with a console: in this process, or behind a front, in
// which case keep is called in another that runs the same program.
func Keep(options Options, keep func(*Console) (Result, error)) (Result, error) {
	if result, fronted := standInFront(options); fronted {
		return result, nil
	}
	console, err := OpenConsole(options)
	if err != nil {
		return Result{}, err
	}
	defer console.Close()
	return keep(console)
}

// Console is the keeper's line to its user, direct or through a front.
type Console struct {
	options  Options
	signals  chan os.Signal
	link     *frontLink
	copiers  []*pump
	listened chan struct{}

	suspended atomic.Bool // at any time so far

	mu      sync.Mutex
	speaker speaker
}

// OpenConsole takes over the process's signals, and the terminal that a front
// has prepared, if there is one. A process opens one console.
func OpenConsole(options Options) (*Console, error) {
	c := &Console{options: options, signals: make(chan os.Signal, 16), listened: make(chan struct{})}
	go c.listen()
	if options.Words != nil {
		return c, nil
	}
	// Kept apart from descriptor 2, which may be pointed elsewhere for the task.
	words, err := unix.FcntlInt(2, unix.F_DUPFD_CLOEXEC, 3)
	if err != nil {
		return nil, os.NewSyscallError("copy standard error", err)
	}
	c.speaker = newSpeaker(words)
	c.link, err = attach(c)
	if err == nil && options.Copy != nil {
		err = c.copyOutput()
	}
	if c.link != nil {
		go c.link.listen()
	}
	return c, err
}

// Silent is a console that has no user: it takes no signals, and what is said goes to Words.
func Silent(options Options) *Console {
	c := &Console{options: options, listened: make(chan struct{})}
	close(c.listened)
	return c
}

// listen runs beside the caller's own start-up, because each signal takes two
// thread switches to set up.
func (c *Console) listen() {
	notify(c.signals, unix.SIGTERM, unix.SIGINT, unix.SIGTSTP, unix.SIGQUIT, unix.SIGUSR1, unix.SIGUSR2)
	notify(make(chan os.Signal, 1), unix.SIGHUP)
	close(c.listened)
}

// notify leaves alone what the caller ignores, or the task would lose nohup.
func notify(to chan<- os.Signal, signals ...os.Signal) {
	for _, sig := range signals {
		if !signal.Ignored(sig) {
			signal.Notify(to, sig)
		}
	}
}

// Signals delivers what the user wants: SIGINT for Ctrl-C; SIGTERM, also when
// the front is killed; SIGTSTP, and SIGCONT after [Console.Suspend]; SIGHUP only
// when an interactive task loses its terminal; SIGQUIT, SIGUSR1 and SIGUSR2.
// None is missed once it has returned.
func (c *Console) Signals() <-chan os.Signal {
	<-c.listened
	return c.signals
}

func (c *Console) deliver(sig syscall.Signal) {
	select {
	case c.signals <- sig:
	default:
	}
}

func (c *Console) front() *frontLink {
	if c == nil {
		return nil
	}
	return c.link
}

// Say prints a line on standard error, after the output so far. It does not
// wait long for a reader that has stalled.
func (c *Console) Say(line string) {
	if c == nil {
		return
	}
	for _, copier := range c.copiers {
		copier.flush()
	}
	line = c.options.Prefix + line
	if c.options.Words != nil {
		_, _ = io.WriteString(c.options.Words, line+"\n") // there is nobody else to tell
	} else if !c.link.say(line) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.speaker.say(line)
	}
}

// OnTerminal reports whether what is said goes to a terminal.
func (c *Console) OnTerminal() bool {
	return c.speaker.terminal && (c.link == nil || c.link.attached())
}

// Progress shows a line that the next one replaces; "" takes it away. Off a
// terminal it does nothing.
func (c *Console) Progress(line string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if line != "" {
		line = c.options.Prefix + line
	}
	if c.link != nil {
		c.link.send(progress, line)
	} else {
		c.speaker.progress(line)
	}
}

// Suspend stops the process that the shell knows, as Ctrl-Z would have.
// SIGCONT is delivered when that goes on.
func (c *Console) Suspend() {
	c.suspended.Store(true)
	if c.link == nil {
		c.Progress("")
		sigaction.Raise(unix.SIGTSTP)
	}
	if !c.link.send(suspend, "") {
		c.deliver(unix.SIGCONT)
	}
}

// Continue undoes Suspend from the keeper's side.
func (c *Console) Continue() {
	if !c.link.attached() {
		return
	}
	// While the front is our parent, the pid that was read is its own.
	if front, err := proc.Read(c.link.pid); err == nil && os.Getppid() == front.PID {
		_ = front.Signal(unix.SIGCONT) // it may have just gone
	}
}

// KeepLog has the output logged, if the task has a terminal.
func (c *Console) KeepLog(start func() Log) {
	if c.link != nil {
		t := c.link.transcript
		t.change(func() {
			t.log = start()
			if !c.link.attached() {
				t.log.KeepAll()
			}
		})
	}
}

// FlushLog reports whether that log has all the output so far in time.
func (c *Console) FlushLog(timeout time.Duration) bool {
	return c.link == nil || c.link.transcript.flush(timeout)
}

// Flush delivers the task's output so far.
func (c *Console) Flush() {
	for _, copier := range c.copiers {
		copier.flush()
	}
	c.link.flush()
}

// Close delivers the last of the output and of what was said.
func (c *Console) Close() {
	c.Progress("")
	c.Flush()
	if c.suspended.Load() {
		c.Continue() // or the shell would list a job that has ended as stopped
	}
	if c.link != nil {
		c.link.transcript.close()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.speaker.flush(forever)
}

// copyOutput puts a pipe in the place of standard output and error, unless they
// are the terminal, whose output the front copies.
func (c *Console) copyOutput() error {
	var out, errs unix.Stat_t
	// One pipe for both keeps their order.
	same := unix.Fstat(1, &out) == nil && unix.Fstat(2, &errs) == nil && out.Dev == errs.Dev && out.Ino == errs.Ino
	for fd := 1; fd <= 2; fd++ {
		if c.link != nil && c.link.replaced[fd] {
			continue
		}
		if fd == 2 && same {
			return unix.Dup2(1, 2)
		}
		var ends [2]int
		original, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 3)
		err = errors.Join(err, unix.Pipe2(ends[:], unix.O_CLOEXEC))
		if err == nil {
			err = errors.Join(unix.Dup2(ends[1], fd), unix.Close(ends[1]))
		}
		if err != nil {
			return os.NewSyscallError("copy the output", err)
		}
		if c.link != nil {
			c.link.streams[fd] = original
		}
		c.copiers = append(c.copiers, startPump(ends[0], nil, func(data []byte) bool {
			_, _ = c.options.Copy.Write(data) // a full disk must not stop the task
			return len(writeAll(original, data, forever)) == 0
		}))
	}
	return nil
}
