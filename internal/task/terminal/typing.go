package terminal

import (
	"bytes"
	"time"

	"golang.org/x/sys/unix"
)

const (
	echoTimeout = time.Second
	maxHeld     = 1 << 20

	// wholeScreen is how vim, less and the like begin.
	wholeScreen = "\x1b[?1049h"
)

// A keystroke is some keys that were given to the pty, as far as a log must know.
type keystroke struct {
	raw  bool   // the task reads them one by one, and does its own echoing
	echo []byte // what the pty will make of them; if raw, the keys
}

func strike(keys []byte, task *unix.Termios) (k keystroke) {
	if !has(task, unix.ICANON) {
		return keystroke{true, keys}
	}
	for _, key := range keys {
		switch {
		case !has(task, unix.ECHO):
		case key == task.Cc[unix.VEOF] || key == task.Cc[unix.VERASE] || key == task.Cc[unix.VWERASE] ||
			key == task.Cc[unix.VKILL]:
		case isEnter(key):
			k.echo = append(k.echo, '\n')
		case key < ' ' && key != '\t' && key != task.Cc[unix.VREPRINT]: // which shows the line again, and so must never be found
			k.echo = append(k.echo, '^', key+'@')
		default:
			k.echo = append(k.echo, key)
		}
	}
	return k
}

// typing sifts a pty's output for the log. It takes out the echo of keys, and
// sessions: what follows a key at a raw prompt. When in doubt it leaves out more.
type typing struct {
	echo    []byte    // yet to come back
	doubted time.Time // when something else first came

	session  bool
	lines    int    // of the task's own echo, yet to come back
	midLine  bool   // the last of them has had no Enter
	answered bool   // there has been output since the last key
	held     []byte // the output since the task left its prompt, which is dropped if it comes back
}

func (t *typing) press(k keystroke) {
	if !k.raw {
		t.echo = append(t.echo, k.echo...)
		t.doubted = time.Time{}
		return
	}
	if t.answered {
		t.lines = 0
	} else if t.midLine {
		t.lines--
	}
	t.session, t.held, t.answered, t.midLine = true, nil, false, !isEnter(k.echo[len(k.echo)-1])
	t.lines += bytes.Count(k.echo, []byte("\r")) + bytes.Count(k.echo, []byte("\n"))
	if t.midLine {
		t.lines++
	}
}

// sift returns what is to be kept of some output, which it may overwrite.
func (t *typing) sift(data []byte, now time.Time, atPrompt func() bool) (kept []byte) {
	data = t.withoutEcho(data, now)
	if !t.session {
		kept, data, t.session = bytes.Cut(data, []byte(wholeScreen))
		if !t.session {
			return kept
		}
	}
	for t.answered = true; t.lines > 0 && len(data) > 0; {
		var ended bool
		_, data, ended = bytes.Cut(data, []byte("\n"))
		if ended {
			t.lines--
		}
	}
	t.held = append(t.held, data...)
	if atPrompt() {
		t.held = nil
	} else if len(t.held) > maxHeld {
		return append(kept, t.resume()...)
	}
	return kept
}

// resume ends a session, and returns the output since.
func (t *typing) resume() (held []byte) {
	held, t.held, t.session, t.lines, t.midLine = t.held, nil, false, 0, false
	return held
}

func (t *typing) withoutEcho(data []byte, now time.Time) []byte {
	if !t.doubted.IsZero() && now.Sub(t.doubted) > echoTimeout {
		t.echo, t.doubted = nil, time.Time{}
	}
	if len(t.echo) == 0 {
		return data
	}
	before, after, found := bytes.Cut(data, t.echo)
	switch {
	case found || bytes.HasPrefix(t.echo, data):
		if !found {
			before = nil
		}
		back := t.echo[:min(len(t.echo), len(data))]
		t.echo, t.doubted = t.echo[len(back):], (time.Time{})
		if bytes.HasSuffix(back, []byte("\n")) {
			before = append(before, '\n') // or the answer would run on from the question
		}
		return append(before, after...)
	case t.doubted.IsZero():
		t.doubted = now
	}
	if len(t.echo) == 1 && t.echo[0] >= ' ' {
		return data // no part of it can be in there
	}
	return nil
}
