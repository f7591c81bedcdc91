package terminal

import (
	"encoding/binary"
	"errors"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/sys/proc"
)

// keyboard is the front's hold on the user's keys. It leaves the terminal alone
// until the task wants them, so that type-ahead and `| less` work.
type keyboard struct {
	saved, raw *unix.Termios // the terminal's own modes, and those that we set
	announced  [2]unix.Termios
	relaying   bool
	listening  bool // for keys to relay, or for a line that calls for a check
	unsentKeys []byte

	interactive    bool // Enter was pressed at a REPL, a debugger or a shell
	typedInterrupt bool // the last Ctrl-C came as a byte
	inputEnded     bool
	greedy         bool // readers cannot be seen here, so we assume one
	testReaders    sync.Once

	started time.Time // the task
	settled bool      // it has run as a batch job for settleTime, and has had no key at a raw prompt since

	due      time.Time
	interval time.Duration
}

// Nothing tells us when the task changes its modes or starts to read, so we look.
const (
	minCheck = 2 * time.Millisecond
	maxCheck = 500 * time.Millisecond
)

// settleTime is longer than a REPL or an editor takes to start.
const settleTime = 10 * time.Second

func (f *front) checkSoon() { f.interval, f.due = minCheck, time.Now().Add(minCheck) }

// checkWhenDue returns the time until the next check.
func (f *front) checkWhenDue() time.Duration {
	if !time.Now().Before(f.due) {
		f.lookForFilters()
		f.check()
		f.interval = min(2*f.interval, maxCheck)
		f.due = time.Now().Add(f.interval)
	}
	return max(time.Until(f.due), 0) + time.Millisecond
}

// check takes the keyboard or gives it back.
func (f *front) check() {
	if f.task == 0 {
		return
	}
	if f.terminal < 0 {
		f.relaying, f.listening = true, !f.inputEnded
		if f.inputEnded && len(f.unsentKeys) == 0 {
			endInput(f.master, f.probe)
		}
		return
	}
	modes, task := getModes(f.terminal), getModes(f.master)
	f.relaying, f.listening = false, false
	f.settled = f.settled || !f.interactive && has(task, unix.ICANON) && time.Since(f.started) > settleTime
	if modes == nil || task == nil || !inForeground(f.terminal) {
		return
	}
	if f.raw == nil || *modes != *f.raw {
		if !has(modes, unix.ICANON) {
			return // it is another program's, such as a pager's
		}
		f.saved, f.raw = modes, nil
	}
	f.listening = true
	if !f.holdsKeys(task) {
		// A reader that has yet to wake up to its line may want no other.
		f.listening = ready(f.probe, unix.POLLIN, 0) == 0
		if !beingRead(f.probe) {
			f.resetModes()
			f.listening = true
			return
		}
	}
	// Going raw would turn a Ctrl-D that was typed ahead into a NUL.
	typedAhead := f.raw == nil && has(task, unix.ICANON|unix.ECHO) && ready(f.in, unix.POLLIN, 0) != 0
	if raw := rawModes(*f.saved, task); raw != *modes && !typedAhead {
		f.announce(*f.saved, raw)
		setModes(f.terminal, &raw)
		f.raw = getModes(f.terminal)
	}
	f.relaying = true
}

// announce lets the keeper put the modes back if the front is killed.
func (f *front) announce(own, ours unix.Termios) {
	if taken := [2]unix.Termios{own, ours}; taken != f.announced {
		packet, _ := binary.Append(nil, binary.NativeEndian, taken) // a fixed-size type
		f.announced = taken
		post(f.socket, modesTaken, string(packet))
	}
}

// holdsKeys reports whether the task gets the keyboard even while it does not read.
func (f *front) holdsKeys(task *unix.Termios) bool {
	return f.options.TTY == "always" || f.interactive || f.greedy || len(f.filters) > 0 || !has(task, unix.ICANON|unix.ECHO)
}

// rawModes passes every key on. Output is still translated while the task's is,
// since others in the pipeline write to the terminal too.
func rawModes(modes unix.Termios, task *unix.Termios) unix.Termios {
	modes.Iflag &^= unix.BRKINT | unix.ISTRIP | unix.INLCR | unix.IGNCR | unix.ICRNL | unix.IXON
	if has(task, unix.ICANON) {
		modes.Iflag |= task.Iflag & unix.ICRNL // so that a line left for the shell has its end
	}
	modes.Lflag &^= unix.ICANON | unix.ECHO | unix.ECHONL | unix.ISIG | unix.IEXTEN
	modes.Cc[unix.VMIN], modes.Cc[unix.VTIME] = 1, 0
	if !translates(task) {
		modes.Oflag &^= unix.OPOST
	}
	return modes
}

// resetModes puts the modes back, unless somebody else has set theirs since.
func (f *front) resetModes() {
	f.relaying, f.listening = false, false
	if f.raw != nil && replaceModes(f.terminal, f.raw, f.saved) {
		f.raw = nil
	}
}

func (f *front) readKeys() {
	f.check()
	if !f.relaying {
		// A line is waiting. It is type-ahead for the shell, unless we are blind.
		f.testReaders.Do(func() { f.greedy = !readersShow() })
		f.listening = false
	}
	if !f.listening {
		return
	}
	task := getModes(f.master)
	// For a task that reads lines, what follows the line may be meant for the shell.
	keys, most := make([]byte, 1024), 1024
	if has(task, unix.ICANON) && f.terminal >= 0 {
		most = 1
	}
	for range len(keys) / most {
		n, err := unix.Read(f.in, keys[:most])
		if n == 0 && has(getModes(f.terminal), unix.ICANON) {
			keys[0], n = task.Cc[unix.VEOF], 1
		}
		if n <= 0 {
			f.inputEnded = !errors.Is(err, unix.EAGAIN)
			break
		}
		earlier := len(f.unsentKeys)
		for _, key := range keys[:n] {
			f.press(key, task)
		}
		f.reportKeys(f.unsentKeys[earlier:], task)
		if most == 1 && (isEnter(keys[0]) || keys[0] == task.Cc[unix.VEOF]) {
			f.listening = false // until the task has had a moment to take it
		}
		if !f.listening || ready(f.in, unix.POLLIN, 0) == 0 {
			break
		}
	}
	f.checkSoon()
}

func (f *front) reportKeys(keys []byte, task *unix.Termios) {
	switch k := strike(keys, task); {
	case len(k.echo) == 0:
	case k.raw:
		f.settled = false
		f.report(typed, k.echo)
	default:
		f.report(echoed, k.echo)
	}
}

func isEnter(key byte) bool { return key == '\r' || key == '\n' }

func (f *front) press(key byte, task *unix.Termios) {
	if f.terminal >= 0 && has(task, unix.ISIG) && key != 0 {
		switch key {
		case task.Cc[unix.VINTR]:
			f.typedInterrupt = f.climbsLadder()
			if f.typedInterrupt {
				f.tell(unix.SIGINT)
				return
			}
			f.drain() // the pty throws away what it holds on these keys
		case task.Cc[unix.VSUSP]:
			if isDeaf(f.task) {
				f.tell(unix.SIGTSTP)
				return
			}
			f.drain()
		case task.Cc[unix.VQUIT]:
			f.drain()
		}
	}
	f.interactive = f.interactive || isEnter(key) && !has(task, unix.ICANON)
	f.unsentKeys = append(f.unsentKeys, key)
}

func (f *front) climbsLadder() bool { return climbsLadder(f.master, f.task, f.interactive) }

// climbsLadder reports whether Ctrl-C is meant for the job, not for a prompt inside it.
func climbsLadder(master, task int, interactive bool) bool {
	if isDeaf(task) {
		return true
	}
	if interactive || !has(getModes(master), unix.ISIG|unix.ICANON) {
		return false
	}
	group, _ := foregroundGroup(master)
	return group == task || group > 0 && !proc.GroupExists(group)
}

// isDeaf reports whether a signal would be lost on the command, because it
// has not started, is paused, or has exited and left others running.
func isDeaf(task int) bool {
	if !proc.Exists(task) {
		return true
	}
	p, err := proc.Read(task)
	return err == nil && p.Stopped()
}

// copyModes gives the pty the user's modes, unless what the terminal has now
// are those of a shell's line editor or of a pager.
func (f *front) copyModes() {
	modes := getModes(f.terminal)
	if !has(modes, unix.ICANON) || !inForeground(f.terminal) {
		modes = getModes(f.master)
		if modes == nil {
			return
		}
		modes.Iflag |= unix.IUTF8
	}
	if f.terminal < 0 {
		modes.Lflag &^= unix.ECHO
	}
	modes.Lflag &^= unix.TOSTOP
	setModes(f.master, modes)
}

func (f *front) copySize() {
	size, err := unix.IoctlGetWinsize(f.terminal, unix.TIOCGWINSZ)
	if err != nil {
		size = &unix.Winsize{Row: 24, Col: 80}
	}
	_ = unix.IoctlSetWinsize(f.master, unix.TIOCSWINSZ, size) // fails only after a hang-up
}
