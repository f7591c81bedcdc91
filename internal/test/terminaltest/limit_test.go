package terminaltest

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

// hog takes every thread that its user may have, and any that comes free.
const hog = `import os, signal, threading, time
signal.signal(signal.SIGTERM, lambda *_: os._exit(3))
threading.stack_size(1 << 16)
def fill():
    try:
        while True:
            threading.Thread(target=time.sleep, args=(3600,), daemon=True).start()
    except RuntimeError:
        pass
fill()
print("full", flush=True)
while (line := input()) != "end":
    fill()
    print("." * 20000, "heard", line, flush=True)
os._exit(7)
`

// limited is the start of a command line for a user that nothing else counts against.
func (term *terminal) limited(uid, processes int) string {
	term.t.Helper()
	if os.Geteuid() != 0 {
		term.t.Skip("a user with no other processes takes root")
	}
	uid += os.Getpid() * 2
	term.As(uid, term.Command("true")) // makes the home
	term.check(os.Chown(term.slave, uid, -1))
	return fmt.Sprintf("env -u XDG_STATE_HOME -u XDG_DATA_HOME -u XDG_CONFIG_HOME -u XDG_CACHE_HOME -u "+
		"XDG_RUNTIME_DIR HOME=$PWD/home-%d "+
		"setpriv --reuid %[1]d --regid %[1]d --clear-groups prlimit --nproc=%d ", uid, processes)
}

func TestATaskThatFillsTheProcessLimitRunsOn(t *testing.T) {
	term := open(t, "setpriv", "prlimit", "/usr/bin/python3")
	term.write("hog.py", hog)
	// Go makes a thread when it happens to need one, which is likeliest in a young
	// process that gets keys, output, signals and requests at once.
	for job := 1; job <= 15; job++ {
		term.run(term.limited(100000, 100) + "gpurun /usr/bin/python3 hog.py")
		term.expect("full")
		for round := 1; round <= 3; round++ {
			term.resize(uint16(30+round), 200)
			term.press(fmt.Sprint("round", round, enter))
			term.gpurun("--amend", fmt.Sprint(job), "-P", fmt.Sprint(round))
			if said := term.expect(fmt.Sprint(`heard round`, round, `|goroutine|<\d+>\$ `)); !strings.HasPrefix(said, "heard") {
				t.Fatal("gpurun has crashed")
			}
		}
		term.press("end" + enter)
		term.prompt(7)
	}
}

// Below some limit Go's runtime does not get as far as gpurun's own code.
func TestASubmissionAtTheProcessLimitNamesIt(t *testing.T) {
	term := open(t, "setpriv", "prlimit")
	for processes := range 200 {
		term.run(term.limited(100001, processes) + "gpurun echo it-$((6 * 7))")
		term.expect(`<\d+>\$ `)
		said := term.screen()
		if strings.Contains(said, "it-42\n") {
			return
		}
		if strings.Contains(said, "gpurun: ") && strings.Contains(said, "temporarily unavailable") &&
			!strings.Contains(said, "ulimit -u") {
			t.Fatalf("with %d processes, gpurun does not name the limit:\n%s", processes, said)
		}
	}
	t.Error("the job never ran")
}
