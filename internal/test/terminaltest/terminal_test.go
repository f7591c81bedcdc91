// Package terminaltest tries the real binary as a person would: by typing at an
// interactive bash on a pseudo-terminal, and reading the screen.
package terminaltest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/sys/proc"
	"gpurun/internal/test/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

const (
	enter         = "\r"
	ctrlC         = "\x03"
	ctrlD         = "\x04"
	ctrlZ         = "\x1a"
	ctrlBackslash = "\x1c"

	// What bash prints between reading a command and running it.
	runMark = "\x1b[777m"
)

// train runs until the gate "epoch" opens. Asked to stop, it saves until "save" does.
const train = `#!/bin/sh
trap 'echo saving; gate save; echo checkpoint saved; exit 0' TERM
echo $$ >train.pid
sh -c 'echo training; exec gate epoch' &
wait
echo trained
`

// A terminal is a window with bash in it, on a machine with one GPU.
type terminal struct {
	*testbed.Bed
	t      *testing.T
	master *os.File
	shell  int
	slave  string

	mu      sync.Mutex
	output  []byte
	seen    int // how much of it expect has passed
	command int // where that of the last command begins
	arrived chan struct{}
}

func open(t *testing.T, programs ...string) *terminal {
	t.Helper()
	t.Parallel()
	for _, program := range append(programs, "bash") {
		if _, err := exec.LookPath(program); err != nil {
			t.Skipf("%s is not installed", program)
		}
	}
	term := &terminal{Bed: testbed.New(t), t: t, arrived: make(chan struct{}, 1)}
	term.write("train", train)
	term.write("inputrc", "set enable-bracketed-paste off\n")
	for _, setting := range []string{
		"TERM=xterm", "LC_ALL=C.UTF-8", "PS1=<$?>$ ", "PS0=" + runMark, "HISTFILE=", "INPUTRC=" + term.Path("inputrc"),
	} {
		name, value, _ := strings.Cut(setting, "=")
		term.Setenv(name, value)
	}
	if python := findPython(); python != "" {
		term.Setenv("PYTHON", python)
	}
	term.gpurun("--init", "1")
	term.startShell()
	return term
}

// findPython looks past a version manager's shim, which is slow and needs the real home.
var findPython = sync.OnceValue(func() string {
	path, _ := exec.Command("python3", "-c", "import sys; print(sys.executable)").Output()
	return strings.TrimSpace(string(path))
})

// another is a second window on the same machine.
func (term *terminal) another() *terminal {
	term.t.Helper()
	next := &terminal{Bed: term.Bed, t: term.t, arrived: make(chan struct{}, 1)}
	next.startShell()
	return next
}

func (term *terminal) check(err error) {
	term.t.Helper()
	if err != nil {
		term.t.Fatal(err)
	}
}

func (term *terminal) startShell() {
	term.t.Helper()
	fd, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	term.check(err)
	term.check(unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetUint32(fd, unix.TIOCGPTN)
	term.check(err)
	term.master, term.slave = os.NewFile(uintptr(fd), "terminal"), fmt.Sprint("/dev/pts/", number)
	term.resize(30, 200)
	slave, err := os.OpenFile(term.slave, os.O_RDWR|unix.O_NOCTTY, 0)
	term.check(err)
	defer slave.Close()

	shell := term.Command("bash", "--norc", "--noprofile", "-i")
	shell.Stdin, shell.Stdout, shell.Stderr = slave, slave, slave
	shell.SysProcAttr.Setctty = true
	term.check(shell.Start())
	term.shell = shell.Process.Pid
	go shell.Wait() //nolint:errcheck // it ends by being killed
	go term.record()
	term.t.Cleanup(func() {
		if term.t.Failed() {
			text := term.since(0)
			term.t.Logf("the terminal got:\n%s",
				strings.ReplaceAll(strconv.Quote(text[max(0, len(text)-1500):]), `\n`, "\\n\n"))
			history, _ := term.Command("gpurun", "--history").CombinedOutput()
			term.t.Logf("the history:\n%s", history)
		}
		term.master.Close()
	})
	term.prompt(0)
}

func (term *terminal) record() {
	for buffer := make([]byte, 1<<16); ; {
		n, err := term.master.Read(buffer)
		if err != nil {
			return
		}
		term.mu.Lock()
		term.output = append(term.output, buffer[:n]...)
		term.mu.Unlock()
		select {
		case term.arrived <- struct{}{}:
		default:
		}
	}
}

func (term *terminal) since(offset int) string {
	term.mu.Lock()
	defer term.mu.Unlock()
	return string(term.output[offset:])
}

// control avoids File.Fd, after which Close would no longer end a read.
func (term *terminal) control(do func(fd int) error) {
	term.t.Helper()
	conn, err := term.master.SyscallConn()
	term.check(err)
	var failure error
	term.check(conn.Control(func(fd uintptr) { failure = do(int(fd)) }))
	term.check(failure)
}

func (term *terminal) resize(rows, columns uint16) {
	term.t.Helper()
	term.control(func(fd int) error {
		return unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: rows, Col: columns})
	})
}

func (term *terminal) modes() (modes *unix.Termios) {
	term.t.Helper()
	term.control(func(fd int) (err error) {
		modes, err = unix.IoctlGetTermios(fd, unix.TCGETS)
		return err
	})
	return modes
}

// awaitRaw waits until gpurun has taken the keyboard. No line editor turns ISIG off.
func (term *terminal) awaitRaw() {
	term.t.Helper()
	term.eventually("gpurun to take the keyboard", func() bool { return term.modes().Lflag&unix.ISIG == 0 })
}

// hangUp closes the window.
func (term *terminal) hangUp() {
	term.t.Helper()
	term.check(term.master.Close())
	term.eventually("the shell to end", func() bool { return !testbed.Alive(term.shell) })
}

func (term *terminal) press(keys string) {
	term.t.Helper()
	_, err := term.master.WriteString(keys)
	term.check(err)
}

// run types a command at the prompt, and returns once bash has read it.
func (term *terminal) run(command string) {
	term.t.Helper()
	term.press(command + enter)
	term.expect(regexp.QuoteMeta(runMark))
	term.command = term.seen
}

// expect waits for output that comes after what it last found, and returns the pattern's last group.
func (term *terminal) expect(pattern string) string {
	term.t.Helper()
	wanted, limit := regexp.MustCompile(pattern), time.After(testbed.Patience)
	for {
		text := term.since(term.seen)
		if at := wanted.FindStringSubmatchIndex(text); at != nil {
			term.seen += at[1]
			return text[at[len(at)-2]:at[len(at)-1]]
		}
		select {
		case <-term.arrived:
		case <-limit:
			term.t.Fatalf("the terminal never showed %q", pattern)
		}
	}
}

// prompt waits for the shell's next prompt, which shows the last exit code.
func (term *terminal) prompt(code int) {
	term.t.Helper()
	if got := term.expect(`<(\d+)>\$ `); got != strconv.Itoa(code) {
		term.t.Fatalf("the exit code is %s, want %d", got, code)
	}
}

// finish runs a command that must succeed, and returns what it leaves on the screen.
func (term *terminal) finish(command string) string {
	term.t.Helper()
	term.run(command)
	term.prompt(0)
	return strings.TrimSuffix(term.screen(), "<0>$ ")
}

var escapes = regexp.MustCompile(`\x1b\[[0-9;?]*[A-JL-Za-z]`)

// screen draws the output since the last command as a terminal would, so that
// a missing carriage return shows as a staircase.
func (term *terminal) screen() string {
	var screen strings.Builder
	var line []rune
	column := 0
	for _, r := range strings.ReplaceAll(escapes.ReplaceAllString(term.since(term.command), ""), "\x1b[K", "\x00") {
		switch r {
		case '\r':
			column = 0
		case '\n':
			screen.WriteString(string(line) + "\n")
			line = line[:0]
		case 0:
			line = line[:min(column, len(line))]
		default:
			for len(line) <= column {
				line = append(line, ' ')
			}
			line[column] = r
			column++
		}
	}
	return screen.String() + string(line)
}

func (term *terminal) shows(pattern string) {
	term.t.Helper()
	if !regexp.MustCompile("(?m)" + pattern).MatchString(term.screen()) {
		term.t.Fatalf("no %q on the screen:\n%s", pattern, term.screen())
	}
}

func (term *terminal) neverShowed(text string) {
	term.t.Helper()
	if strings.Contains(term.since(term.command), text) {
		term.t.Fatalf("the terminal showed %q", text)
	}
}

func (term *terminal) equal(what, got, want string) {
	term.t.Helper()
	if got != want {
		term.t.Fatalf("%s: got %.500q, want %.500q", what, got, want)
	}
}

func (term *terminal) eventually(what string, done func() bool) {
	term.t.Helper()
	testbed.Eventually(term.t, what, done)
}

func (term *terminal) write(name, text string) {
	term.t.Helper()
	term.check(os.WriteFile(term.Path(name), []byte(text), 0o755))
}

func (term *terminal) read(name string) string {
	text, _ := os.ReadFile(term.Path(name))
	return string(text)
}

func (term *terminal) awaitFile(name, text string) {
	term.t.Helper()
	term.eventually(fmt.Sprintf("%q in %s", text, name), func() bool { return strings.Contains(term.read(name), text) })
}

// pid waits for NAME.pid, which a gate writes when it is reached.
func (term *terminal) pid(name string) int {
	term.t.Helper()
	term.awaitFile(name+".pid", "\n")
	pid, err := strconv.Atoi(strings.TrimSpace(term.read(name + ".pid")))
	term.check(err)
	return pid
}

// front finds the gpurun that the shell started, above a task that has written NAME.pid.
func (term *terminal) front(name string) int {
	term.t.Helper()
	front := 0
	for pid := term.pid(name); pid != term.shell; {
		p, err := proc.Read(pid)
		term.check(err)
		if pid = p.Parent; filepath.Base(proc.Args(p.PID)[0]) == "gpurun" {
			front = p.PID
		}
	}
	return front
}

func (term *terminal) awaitStopped(pid int, stopped bool) {
	term.t.Helper()
	term.eventually(fmt.Sprintf("pid %d to have stopped=%v", pid, stopped), func() bool {
		p, err := proc.Read(pid)
		return err == nil && p.Stopped() == stopped
	})
}

// gpurun runs it away from the terminal, and returns its standard output.
func (term *terminal) gpurun(args ...string) string {
	term.t.Helper()
	var errs strings.Builder
	cmd := term.Command("gpurun", args...)
	cmd.Stderr = &errs
	out, err := cmd.Output()
	if err != nil {
		term.t.Fatalf("gpurun %s: %v\n%s", args, err, &errs)
	}
	return string(out)
}

func (term *terminal) awaitJSON(action, path, want string) {
	term.t.Helper()
	term.eventually(fmt.Sprintf("%s to have %s %s", action, path, want), func() bool {
		got, _ := testbed.JSONPath(term.gpurun(action, "--json"), path)
		return got == want
	})
}

func (term *terminal) awaitJob(id, state string) {
	term.t.Helper()
	term.awaitJSON("--status", "jobs.id="+id+".state", state)
}

func (term *terminal) awaitEnd(id, state string) {
	term.t.Helper()
	term.awaitJSON("--history", "jobs.id="+id+".state", state)
}

// occupy has job 1 hold the GPU until the gate "holder" opens.
func (term *terminal) occupy() {
	term.t.Helper()
	term.gpurun("-d", "gate", "holder")
	term.pid("holder")
}

// taskSleeps tells when a prompt that has been printed is also being waited at.
func (term *terminal) taskSleeps(id string) bool {
	text, _ := testbed.JSONPath(term.gpurun("--status", "--json"), "jobs.id="+id+".pid")
	pid, err := strconv.Atoi(text)
	return err == nil && proc.Sleeping(pid)
}

func (term *terminal) parent(pid int) int {
	term.t.Helper()
	p, err := proc.Read(pid)
	term.check(err)
	return p.Parent
}

func (term *terminal) kill(pid int) {
	term.t.Helper()
	term.signal(pid, unix.SIGKILL)
}

func (term *terminal) signal(pid int, sig unix.Signal) {
	term.t.Helper()
	term.check(term.Process(pid).Signal(sig))
}
