package terminal

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

const (
	ctrlC    = 'C' - '@'
	leaveKey = ']' - '@'
)

// A Visitor is the terminal of a user who has come back to a job. Writing to it shows output.
type Visitor struct {
	// Interrupts has a value for each Ctrl-C that the task's terminal has not been given.
	Interrupts chan struct{}

	// Left is closed when the user, or their terminal, has gone.
	Left chan struct{}

	host       *os.File // nil if the task has no terminal
	saved, raw *unix.Termios
	leave      func()
	pressed    atomic.Bool // Ctrl-C

	mu      sync.Mutex
	speaker speaker
}

// Visit takes the keyboard if it is ours to take. host, unless it is nil, leads to [Console.Host].
func Visit(host *os.File) *Visitor {
	v := &Visitor{Interrupts: make(chan struct{}, 1), Left: make(chan struct{}), host: host, speaker: newSpeaker(2)}
	v.leave = sync.OnceFunc(func() { close(v.Left) })
	signals := make(chan os.Signal, 16)
	notify(signals, unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGQUIT, unix.SIGWINCH)
	if modes := getModes(0); modes != nil && isTerminal(1) && inForeground(0) {
		signal.Ignore(unix.SIGTTOU)
		task := *modes
		if host != nil {
			task = unix.Termios{} // the pty does all the translating
		}
		setModes(0, new(rawModes(*modes, &task)))
		v.saved, v.raw = modes, getModes(0)
		v.sendSize()
		go v.readKeys()
	}
	go func() {
		for sig := range signals {
			switch sig {
			case unix.SIGINT:
				v.interrupt()
			case unix.SIGWINCH:
				v.sendSize()
			default:
				v.leave()
			}
		}
	}()
	return v
}

// LeaveKey names the key that closes Left.
func (v *Visitor) LeaveKey() string {
	if v.raw == nil {
		return `Ctrl-\`
	}
	return "Ctrl-]"
}

// Interrupted reports whether Ctrl-C has been pressed.
func (v *Visitor) Interrupted() bool { return v.pressed.Load() }

func (v *Visitor) interrupt() {
	v.pressed.Store(true)
	select {
	case v.Interrupts <- struct{}{}:
	default:
	}
}

func (v *Visitor) send(k kind, text []byte) bool {
	_, err := v.host.Write(append([]byte{byte(k)}, text...))
	return err == nil
}

func (v *Visitor) sendSize() {
	if size, err := unix.IoctlGetWinsize(0, unix.TIOCGWINSZ); err == nil && v.raw != nil {
		packet, _ := binary.Append(nil, binary.NativeEndian, size) // a fixed-size type
		v.send(resized, packet)
	}
}

func (v *Visitor) readKeys() {
	defer v.leave()
	for buffer := make([]byte, 1024); ; {
		ready(0, unix.POLLIN, forever)
		n, err := unix.Read(0, buffer)
		if errors.Is(err, unix.EINTR) || errors.Is(err, unix.EAGAIN) {
			continue
		}
		keys, _, leaves := bytes.Cut(buffer[:max(n, 0)], []byte{leaveKey})
		interrupts := bytes.IndexByte(keys, ctrlC) >= 0
		if interrupts {
			v.pressed.Store(true)
		}
		if len(keys) > 0 && !v.send(keyed, keys) && interrupts {
			v.interrupt()
		}
		if leaves || n <= 0 {
			return
		}
	}
}

// Relay shows the task's terminal until its keeper has gone.
func (v *Visitor) Relay() error {
	for packet := make([]byte, chunkSize); ; {
		n, err := v.host.Read(packet)
		if errors.Is(err, unix.ECONNRESET) {
			continue // as in receive
		}
		if err != nil {
			return nil
		}
		data := packet[:n]
		if v.raw == nil {
			data = untranslate(data)
		}
		if _, err := v.Write(data); err != nil {
			return err
		}
	}
}

func (v *Visitor) Write(data []byte) (int, error) {
	if len(data) == 0 {
		return 0, nil
	}
	v.mu.Lock()
	v.speaker.progress("")
	v.speaker.midLine = data[len(data)-1] != '\n'
	v.mu.Unlock()
	if unsent := writeAll(1, data, forever); len(unsent) > 0 {
		v.leave()
		return len(data) - len(unsent), io.ErrClosedPipe
	}
	return len(data), nil
}

// Say prints a line on standard error.
func (v *Visitor) Say(line string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.speaker.say(line)
}

// Progress is like [Console.Progress].
func (v *Visitor) Progress(line string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.speaker.progress(line)
}

// Close gives the keyboard back.
func (v *Visitor) Close() {
	v.Progress("")
	v.host.Close()
	if v.raw != nil {
		writeAll(1, []byte("\x1b[0m\x1b[?25h"), 0) // the task may have left a colour on, or the cursor hidden
	}
	replaceModes(0, v.raw, v.saved)
}
