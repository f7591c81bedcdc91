package terminal

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/text/display"
)

const (
	// RecentLines is how much of the past a visitor is shown.
	RecentLines = 20

	// promptTimeout is how long a prompt with no terminal waits for a visitor, holding its GPUs.
	promptTimeout = 30 * time.Minute
)

// visits is what a keeper knows of those who have come back to its terminal.
type visits struct {
	visitors, typists int
	left              time.Time     // the last typist
	prompted          time.Duration // spent at raw prompts since
	over              bool
}

// HasTerminal reports whether there is one for [Console.Host].
func (c *Console) HasTerminal() bool { return c.link != nil }

// Host shows the task's terminal to a [Visitor] at the other end of a packet
// socket, until one of them goes. interrupt hears of each Ctrl-C that is meant for the job.
func (c *Console) Host(visitor *os.File, interrupt func()) {
	t, gone, typist := c.link.transcript, false, false
	t.change(func() { t.visitors++ })
	go func() {
		t.show(visitor, c.options.Prefix, &gone)
		visitor.Close()
		t.change(func() { t.visitors-- })
	}()
	for packet := make([]byte, chunkSize); ; {
		n, err := visitor.Read(packet)
		if err != nil {
			break
		}
		switch k, text := kind(packet[0]), packet[1:n]; {
		case k == resized:
			var size unix.Winsize
			_, _ = binary.Decode(text, binary.NativeEndian, &size) // the visitor encoded the same type
			t.change(func() {
				if t.master < 0 {
					return
				}
				if !typist {
					typist = true
					t.admitTypist(c.link)
				}
				_ = unix.IoctlSetWinsize(t.master, unix.TIOCSWINSZ, &size) // it is ours, and open
			})
		case k == keyed && typist:
			c.passKeys(text, interrupt)
		}
	}
	t.change(func() {
		gone = true
		if typist {
			t.typists, t.left, t.prompted = t.typists-1, time.Now(), 0
		}
	})
	if typist {
		c.link.resetSize()
	}
}

// admitTypist takes back the end of file that may be lying ready.
func (t *transcript) admitTypist(l *frontLink) {
	t.typists++
	if t.typists > 1 || l.attached() {
		return
	}
	// A keeper is in the background of its own terminal, which allows this only with SIGTTOU blocked.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var blocked, before unix.Sigset_t
	blocked.Val[0] = 1 << (unix.SIGTTOU - 1)
	_ = unix.PthreadSigmask(unix.SIG_BLOCK, &blocked, &before) // these fail only for bad arguments
	_ = unix.IoctlSetInt(l.slave, unix.TCFLSH, unix.TCIFLUSH)
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &before, nil)
}

func (c *Console) passKeys(keys []byte, interrupt func()) {
	t := c.link.transcript
	t.mu.Lock()
	master, task, interactive := t.master, t.task, t.interactive
	t.mu.Unlock()
	modes := getModes(master)
	group, _ := foregroundGroup(master)
	keys = slices.DeleteFunc(keys, func(key byte) bool {
		switch {
		case key == ctrlC && climbsLadder(master, task, interactive):
			interrupt()
			return true
		case has(modes, unix.ISIG) && key == modes.Cc[unix.VSUSP]:
			return group == task // no shell is there to say fg
		}
		return task == 0
	})
	if len(keys) > 0 {
		t.pressed(strike(keys, modes))
		writeAll(master, keys, time.Second)
	}
}

// show never holds up the task: a visitor who falls behind misses some output.
func (t *transcript) show(visitor *os.File, prefix string, gone *bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for at := t.total - int64(len(lastLines(t.recent, RecentLines))); !*gone && (!t.over || at < t.total); {
		var packet []byte
		switch behind := t.total - at; {
		case behind == 0:
			t.changed.Wait()
			continue
		case behind > int64(len(t.recent)):
			at = t.total - recentSize/2
			packet = fmt.Appendf(nil, "\r\n%s%d bytes of output came too fast to be shown here\r\n", prefix,
				behind-recentSize/2)
		default:
			packet = slices.Clone(t.recent[int64(len(t.recent))-behind:][:min(behind, chunkSize)])
			at += int64(len(packet))
		}
		t.mu.Unlock()
		_, err := visitor.Write(packet)
		t.mu.Lock()
		if err != nil {
			return
		}
	}
}

func lastLines(text []byte, n int) []byte {
	start := len(text)
	for ; n >= 0 && start >= 0; n-- {
		start = bytes.LastIndexByte(text[:start], '\n')
	}
	return text[start+1:]
}

// unattended is called after each quiet second with no front. A task that reads
// gets end of file, unless somebody is there or is likely to come.
func (l *frontLink) unattended() {
	t, waits := l.transcript, false
	t.change(func() {
		patient := time.Since(t.left) < promptTimeout
		if t.typists == 0 && t.task != 0 && !has(getModes(l.master), unix.ICANON) {
			waits = t.prompted == 0
			t.prompted += time.Second
			patient = t.prompted <= promptTimeout
		}
		if t.typists == 0 && !patient {
			endInput(l.master, l.slave)
		}
	})
	if waits && !l.console.options.Quiet {
		l.record(l.console.options.Prefix + "the task is at a prompt, which waits " + display.Duration(promptTimeout) +
			" for gpurun --attach and then gets end of file")
	}
}

// record logs a line, and leaves the prompt as the last thing that a visitor sees.
func (l *frontLink) record(line string) {
	t := l.transcript
	t.change(func() {
		if t.log != nil {
			t.log.Say(line)
		}
	})
}

func (l *frontLink) resetSize() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.terminalOff {
		return
	}
	if size, err := unix.IoctlGetWinsize(l.terminal, unix.TIOCGWINSZ); err == nil {
		_ = unix.IoctlSetWinsize(l.master, unix.TIOCSWINSZ, size) // it is ours, and open
	}
}
