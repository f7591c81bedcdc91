package watch

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	ctrlC         = "\x03"
	ctrlL         = "\x0c"
	ctrlZ         = "\x1a"
	ctrlBackslash = "\x1c"
	hungUp        = ""

	// The alternate screen, no cursor, and no wrapping, lest a line that we have
	// measured wrongly scroll the rest.
	enterScreen = "\x1b[?1049h\x1b[?25l\x1b[?7l"
	leaveScreen = "\x1b[?7h\x1b[?25h\x1b[?1049l"
	eraseToEnd  = "\x1b[K"
)

type terminal struct {
	keyboard *os.File // nil if we have no controlling terminal
	keys     chan string
	saved    *unix.Termios
	entered  bool
	shown    []string // by row; nil if unknown
}

func openTerminal() *terminal {
	t := &terminal{keys: make(chan string)}
	keyboard, err := os.Open("/dev/tty")
	if err != nil {
		if _, err := unix.IoctlGetTermios(0, unix.TCGETS); err != nil {
			return t
		}
		keyboard = os.Stdin
	}
	t.keyboard = keyboard
	return t
}

// enter takes the terminal over, or takes it back after someone else has used it.
func (t *terminal) enter() {
	if t.keyboard != nil {
		t.readSingleKeys()
	}
	if !t.entered {
		_, _ = os.Stdout.WriteString(enterScreen) // draw reports a dead terminal
	}
	t.entered, t.shown = true, nil
}

func (t *terminal) readSingleKeys() {
	fd := int(t.keyboard.Fd())
	if t.saved == nil {
		// In the background this stops us, so that we save the modes that the shell
		// leaves for programs and not those of its line editor.
		_ = unix.IoctlSetInt(fd, unix.TCSBRK, 1)
		saved, err := unix.IoctlGetTermios(fd, unix.TCGETS)
		if err != nil {
			return
		}
		t.saved = saved
		defer func() { go t.readKeys() }()
	}
	modes := *t.saved
	modes.Lflag &^= unix.ICANON | unix.ECHO | unix.ISIG
	modes.Cc[unix.VMIN], modes.Cc[unix.VTIME] = 1, 0
	_ = unix.IoctlSetTermios(fd, unix.TCSETS, &modes)
}

func (t *terminal) leave() {
	_, _ = os.Stdout.WriteString(leaveScreen) // it may have hung up
	t.entered = false
	if t.saved != nil {
		_ = unix.IoctlSetTermios(int(t.keyboard.Fd()), unix.TCSETS, t.saved)
	}
}

func (t *terminal) readKeys() {
	buffer := make([]byte, 256)
	for {
		n, err := t.keyboard.Read(buffer)
		if err != nil {
			t.keys <- hungUp
			return
		}
		for _, key := range splitKeys(string(buffer[:n])) {
			t.keys <- key
		}
	}
}

// splitKeys keeps an escape sequence together, so that its last letter is not
// taken for a key: F2 ends in Q.
func splitKeys(input string) (keys []string) {
	for input != "" {
		length := 1
		if strings.HasPrefix(input, "\x1b[") || strings.HasPrefix(input, "\x1bO") {
			rest := strings.TrimLeft(input[2:], "0123456789;")
			length = min(len(input)-len(rest)+1, len(input))
		}
		keys, input = append(keys, input[:length]), input[length:]
	}
	return keys
}

func (t *terminal) size() (width, height int) {
	size, err := unix.IoctlGetWinsize(1, unix.TIOCGWINSZ)
	if err != nil || size.Col == 0 || size.Row == 0 {
		return 80, 24
	}
	return int(size.Col), int(size.Row)
}

// draw takes a line for every row.
func (t *terminal) draw(lines []string) error {
	var out strings.Builder
	for row, line := range lines {
		if row >= len(t.shown) || line != t.shown[row] {
			fmt.Fprintf(&out, "\x1b[%d;1H%s%s", row+1, line, eraseToEnd)
		}
	}
	t.shown = lines
	if out.Len() == 0 {
		return nil
	}
	_, err := os.Stdout.WriteString(out.String())
	return err
}
