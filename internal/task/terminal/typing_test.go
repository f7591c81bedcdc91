package terminal

import (
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestSift(t *testing.T) {
	lines := &unix.Termios{Lflag: unix.ICANON | unix.ECHO}
	lines.Cc[unix.VERASE], lines.Cc[unix.VREPRINT], lines.Cc[unix.VEOF] = 0x7f, 0x12, 4
	// A step is keys for a line (l) or a raw prompt (r), output away from a prompt (o) or at one (p), or a wait (w).
	for steps, want := range map[string]string{
		"o? |la|oa|lb\r|ob\nyes\n":                  "? \nyes\n",
		"lsecret\r|ostep 1\nsecret\nstep 2\n":       "step 1\n\nstep 2\n",
		"lsecret\r|osec|oret\nyes\n":                "\nyes\n",
		"lsecret\r|osecSTEPret\n|w|olater\n":        "later\n",
		"lsecret|osecret|l\x12|o^R\nsecret|w|ook":   "ok",
		"lx|ostep 1\n|ox|l\x04|oend\n":              "step 1\nend\n",
		"l\x1b[A|o^[[Astep\n":                       "step\n",
		"p(Pdb) |rp x\r|op x\n42\n|p(Pdb) ":         "(Pdb) ",
		"p(Pdb) |rc|pc|r\r|o\nstep 1\n|ostep 2\n":   "(Pdb) step 1\nstep 2\n",
		"ra\rb\r|oa\nb\nstep\n":                     "step\n",
		"obefore" + wholeScreen + "a file|pits end": "before",
	} {
		var sieve typing
		var kept []byte
		now := time.Now()
		for step := range strings.SplitSeq(steps, "|") {
			switch text := []byte(step[1:]); step[0] {
			case 'l':
				sieve.press(strike(text, lines))
			case 'r':
				sieve.press(strike(text, &unix.Termios{}))
			case 'w':
				now = now.Add(2 * echoTimeout)
			default:
				kept = append(kept, sieve.sift(text, now, func() bool { return step[0] == 'p' })...)
			}
		}
		if kept = append(kept, sieve.resume()...); string(kept) != want {
			t.Errorf("%q: kept %q, want %q", steps, kept, want)
		}
	}
}

func TestPromptWithNobodyThereGetsEndOfFileInTheEnd(t *testing.T) {
	master, err := openPty()
	if err != nil {
		t.Skip(err)
	}
	defer unix.Close(master)
	slave, err := openSlave(master, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer unix.Close(slave)
	setModes(master, new(rawModes(*getModes(master), &unix.Termios{})))
	l := &frontLink{console: &Console{}, master: master, slave: slave, transcript: newTranscript(master)}
	l.transcript.task = 1
	for range promptTimeout / time.Second {
		l.unattended()
	}
	if ready(slave, unix.POLLIN, 0) != 0 {
		t.Error("it came early")
	}
	if l.unattended(); ready(slave, unix.POLLIN, time.Minute) == 0 {
		t.Error("it never came")
	}
}
