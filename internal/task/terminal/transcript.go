package terminal

import (
	"bytes"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// Log keeps what a task on a terminal prints. A disk that hangs holds up none of its methods for long.
type Log interface {
	Output([]byte)
	Say(line string)

	// KeepAll says that the terminal is gone, so that the log is the only copy.
	KeepAll()

	// Flush reports whether all so far is written in time.
	Flush(timeout time.Duration) bool
}

const (
	recentSize = 256 << 10

	// awayTime is how long a task stays away from its prompt before it is a batch job again.
	awayTime = 5 * time.Second
)

// A transcript is the keeper's record of its terminal, whoever relays that. The
// log gets what may be kept, and visitors get everything.
type transcript struct {
	master int

	mu      sync.Mutex
	changed sync.Cond
	log     Log
	task    int    // its pid, while it runs
	recent  []byte // as the terminal got it
	total   int64  // the bytes that have passed through recent
	typing
	interactive bool
	away        *time.Timer
	draining    int      // attempts whose last output the front has yet to send
	unsaid      []string // lines that are to come after it
	visits
}

func newTranscript(master int) *transcript {
	t := &transcript{master: master}
	t.changed.L = &t.mu
	return t
}

// change wakes those who wait for one.
func (t *transcript) change(do func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	do()
	t.changed.Broadcast()
}

// await reports whether done comes true in time.
func (t *transcript) await(timeout time.Duration, done func() bool) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	late := false
	defer time.AfterFunc(timeout, func() { t.change(func() { late = true }) }).Stop()
	for !done() && !late {
		t.changed.Wait()
	}
	return done()
}

func (t *transcript) remember(data []byte) {
	if len(t.recent) > 4*recentSize {
		t.recent = append(t.recent[:0], t.recent[len(t.recent)-recentSize:]...)
	}
	t.recent, t.total = append(t.recent, data...), t.total+int64(len(data))
}

// output takes what the pty has put out, and overwrites it.
func (t *transcript) output(data []byte) {
	t.change(func() {
		t.remember(data)
		t.keep(t.sift(untranslate(data), time.Now(), t.atPrompt))
		if t.session && t.away == nil {
			t.watchSession()
		}
	})
}

// piped takes output that has gone through no terminal.
func (t *transcript) piped(data []byte) {
	t.change(func() {
		t.remember(bytes.ReplaceAll(data, []byte("\n"), []byte("\r\n")))
		t.keep(data)
	})
}

func (t *transcript) keep(data []byte) {
	if t.log != nil && len(data) > 0 {
		t.log.Output(data)
	}
}

func (t *transcript) say(line string) {
	t.change(func() {
		t.unsaid = append(t.unsaid, line)
		t.sayAll()
	})
}

func (t *transcript) sayAll() {
	for ; t.draining == 0 && len(t.unsaid) > 0; t.unsaid = t.unsaid[1:] {
		if len(t.recent) > 0 && t.recent[len(t.recent)-1] != '\n' {
			t.remember([]byte("\r\n"))
		}
		t.remember([]byte(t.unsaid[0] + "\r\n"))
		if t.log != nil {
			t.log.Say(t.unsaid[0])
		}
	}
}

// pressed comes before the keys reach the pty.
func (t *transcript) pressed(k keystroke) {
	t.change(func() {
		t.press(k)
		if k.raw {
			t.interactive = t.interactive || slices.ContainsFunc(k.echo, isEnter)
			t.watchSession()
		}
	})
}

// watchSession has the log go on once the task has been let go, as after a debugger's "continue".
func (t *transcript) watchSession() {
	var away *time.Timer
	away = time.AfterFunc(awayTime, func() {
		t.change(func() {
			if t.away != away {
				return
			}
			t.away = nil
			if !t.atPrompt() {
				t.keep(t.resume())
			}
		})
	})
	t.away = away
}

func (t *transcript) atPrompt() bool {
	group, _ := foregroundGroup(t.master)
	return !has(getModes(t.master), unix.ICANON) || t.task != 0 && group != t.task
}

// drained says that the output of so many attempts is all here.
func (t *transcript) drained(attempts int) {
	t.change(func() {
		attempts = min(attempts, t.draining)
		if attempts > 0 {
			t.draining -= attempts
			t.keep(t.resume())
			t.sayAll()
		}
	})
}

func (t *transcript) flush(timeout time.Duration) bool {
	var log Log
	limit := time.Now().Add(timeout)
	return t.await(timeout, func() bool {
		log = t.log
		return t.draining == 0
	}) && (log == nil || log.Flush(time.Until(limit)))
}

// close gives the front, the disk and the visitors a last moment each.
func (t *transcript) close() {
	const timeout = 2 * time.Second
	t.await(timeout, func() bool { return t.draining == 0 })
	t.drained(allAttempts)
	t.flush(timeout)
	t.change(func() { t.over = true })
	t.await(timeout, func() bool { return t.visitors == 0 })
}

const allAttempts = 1 << 30
