package torture

import (
	"cmp"
	"errors"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"gpurun/internal/pool/record"
	"gpurun/internal/test/testbed"
)

// TestPlanted puts each kind of thing in the place of each shared file, while job
// 1 runs and job 2 waits. Both must end well, in turn, and a file that a link
// leads to must stay as it was.
func TestPlanted(t *testing.T) {
	kinds := map[string]func(bait, path string) error{
		"symlink":    os.Symlink,
		"hard link":  os.Link,
		"FIFO":       func(_, path string) error { return errors.Join(syscall.Mkfifo(path, 0), os.Chmod(path, 0o666)) },
		"directory":  func(_, path string) error { return os.MkdirAll(path+"/not empty", 0o755) },
		"unreadable": func(_, path string) error { return os.WriteFile(path, nil, 0) },
		"huge": func(_, path string) error {
			return errors.Join(os.WriteFile(path, nil, 0o600), os.Truncate(path, 257<<20), os.Chmod(path, 0o666))
		},
	}
	uid := cmp.Or(os.Geteuid(), firstUID)
	for _, name := range []string{
		"state.json", "state.json.new", "lock", "probe", "last_id", "pool", "history.jsonl", "config.toml",
		"gpu_scheduler_info",
		"1.lease", "1.bell", "2.lease", "2.bell", "3.lease", "3.bell",
		record.Name(uid, 1), record.Name(uid, 2), record.Name(uid, 3),
	} {
		for kind, plant := range kinds {
			t.Run(name+"/"+kind, func(t *testing.T) {
				t.Parallel()
				newPlot(t).survive(name, plant)
			})
		}
	}
}

type plot struct {
	*testing.T
	bed *testbed.Bed
}

func newPlot(t *testing.T) plot { return plot{t, testbed.New(t)} }

func (p plot) survive(name string, plant func(bait, path string) error) {
	if name == "probe" {
		p.bed.GPUs("cards 1")
	}
	p.start("--init", "1")(0)
	holder := p.start("-c", "gate hold; touch done; exit 7")
	p.await(`"pid":`)
	waiter := p.start("cat", "done")
	p.await(`"id":"2"`)

	const precious = "12345\n"
	bait, path := p.bed.Path("bait"), p.bed.Path("pool/"+name)
	p.check(os.WriteFile(bait, []byte(precious), 0o600))
	if os.Geteuid() == 0 {
		p.check(os.Chown(bait, firstUID, firstUID))
	}
	p.underLock(func() {
		p.check(errors.Join(os.RemoveAll(path), plant(bait, path)))
		if name == "last_id" || name == "pool" {
			p.check(os.Remove(p.bed.Path("pool/state.json"))) // only then are they read
		}
	})
	if name == "pool" {
		p.await(`"declared":1`)
	}

	if info, _ := os.Lstat(path); name == "lock" && info != nil && info.Mode() == 0 {
		// Its owner may be holding it, so nobody takes it away.
		if words := p.start("true")(125); !strings.Contains(words, "remove it") {
			p.Errorf("the refusal names no way out: %s", words)
		}
		p.check(os.Remove(path))
	}
	p.start("--status")(0)
	p.start("--no-wait", "true")(75)
	if words := p.start("-n", "0", "true")(0); name == "config.toml" && !strings.Contains(words, path) {
		p.Errorf("no warning names the policy: %s", words)
	}
	p.bed.Open("hold")
	holder(7)
	waiter(0)

	if history := p.start("--history", "--json")(0); strings.Contains(history, `"lost"`) ||
		!strings.Contains(history, `"cat"`) {
		p.Errorf("the history is wrong:\n%s", history)
	}
	text, err := os.ReadFile(bait)
	p.check(err)
	if info, _ := os.Stat(bait); string(text) != precious || info.Mode() != 0o600 {
		p.Errorf("the bait now has mode %v and holds %q", info.Mode(), text)
	}
}

// start runs gpurun, not as root, and returns a function that awaits an exit code.
func (p plot) start(args ...string) (finish func(code int) (words string)) {
	cmd := p.bed.Command("gpurun", args...)
	if os.Geteuid() == 0 {
		p.bed.As(firstUID, cmd)
	}
	var code int
	var words string
	done := make(chan error, 1)
	go func(cmd *exec.Cmd) {
		var err error
		code, words, err = inFile(cmd)
		done <- err
	}(cmd)
	return func(want int) string {
		p.Helper()
		select {
		case err := <-done:
			if err != nil || code != want {
				p.Fatalf("gpurun %v: exit code %d, want %d (%v)\n%s", args, code, want, err, words)
			}
		case <-time.After(testbed.Patience):
			p.Fatalf("gpurun %v hangs", args)
		}
		return words
	}
}

func (p plot) await(text string) {
	p.Helper()
	testbed.Eventually(p, text+" in the state", func() bool {
		state, _ := os.ReadFile(p.bed.Path("pool/state.json"))
		return strings.Contains(string(state), text)
	})
}

func (p plot) underLock(do func()) {
	lock, err := os.Open(p.bed.Path("pool/lock"))
	p.check(err)
	defer lock.Close()
	p.check(syscall.Flock(int(lock.Fd()), syscall.LOCK_EX))
	do()
}

func (p plot) check(err error) {
	p.Helper()
	if err != nil {
		p.Fatal(err)
	}
}
