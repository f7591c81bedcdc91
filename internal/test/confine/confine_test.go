package confine

import (
	"bufio"
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/sys/proc"
)

func TestMain(m *testing.M) { Main(m) }

const (
	partVariable = "CONFINE_TEST_PART"
	patience     = time.Minute
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// TestSubject is the program that the other tests confine. It leaves a detached
// process that has its output open, says where it is, and plays its part.
func TestSubject(t *testing.T) {
	part := os.Getenv(partVariable)
	if part == "" {
		t.Skip("the other tests run this")
	}
	detached := exec.Command("setsid", "--fork", "sleep", "120")
	detached.Stdout = os.Stdout
	check(t, detached.Run())
	fmt.Println("ready", proc.PIDNamespace(), strings.Join(inherited().Cgroups, " "))
	switch part {
	case "exits":
		os.Exit(7)
	case "forks":
		for _, dir := range inherited().Cgroups {
			_ = set(dir+"/pids.max", "1") // the cgroup for memory has none
		}
		fmt.Println(exec.Command("true").Run())
		syscall.Exit(0)
	}
	time.Sleep(2 * patience)
}

// A subject is a run of TestSubject, which confines itself anew within our namespace.
type subject struct {
	cmd     *exec.Cmd
	process proc.Process
	output  *bufio.Reader
	cgroups []string
}

func start(t *testing.T, part string, args ...string) *subject {
	t.Helper()
	if os.Geteuid() != 0 || exec.Command("unshare", "--mount", "--pid", "--fork", "--mount-proc", "true").Run() != nil {
		t.Skip("confinement takes root, and pid and mount namespaces")
	}
	output, theirs, err := os.Pipe()
	check(t, err)
	t.Cleanup(func() { output.Close() })
	cmd := exec.Command(args[0], append(args[1:], "-test.run=^TestSubject$")...)
	cmd.Env = append(os.Environ(), variable+"=", partVariable+"="+part)
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = theirs, theirs, &syscall.SysProcAttr{Setpgid: true}
	check(t, cmd.Start())
	theirs.Close()
	s := &subject{cmd: cmd, process: proc.Child(cmd.Process.Pid), output: bufio.NewReader(output)}
	t.Cleanup(func() { _, _ = s.process.Signal(unix.SIGKILL), cmd.Wait() })

	check(t, output.SetReadDeadline(time.Now().Add(patience)))
	var words []string
	for len(words) < 2 || words[0] != "ready" {
		line, err := s.output.ReadString('\n')
		check(t, err)
		words = strings.Fields(line)
	}
	if words[1] == fmt.Sprint(proc.PIDNamespace()) {
		t.Fatal("it has no pid namespace of its own")
	}
	s.cgroups = words[2:]
	return s
}

// end waits for the output to end, which shows that the detached process has gone too.
func (s *subject) end(t *testing.T, status, says string) {
	t.Helper()
	output, err := io.ReadAll(s.output)
	if err != nil {
		t.Fatalf("a process is left (%v), after:\n%s", err, output)
	}
	_ = s.cmd.Wait() // the status says more
	if got := s.cmd.ProcessState.String(); got != status || !strings.Contains(string(output), says) {
		t.Errorf("want %s and %q; got %s, after:\n%s", status, says, got, output)
	}
}

func (s *subject) leftCgroups() []string {
	return slices.DeleteFunc(slices.Clone(s.cgroups), func(dir string) bool {
		_, err := os.Stat(dir)
		return os.IsNotExist(err)
	})
}

func TestNothingIsLeftHoweverItEnds(t *testing.T) {
	self := os.Args[0]
	send := func(sig unix.Signal) func(proc.Process) error {
		return func(p proc.Process) error { return p.Signal(sig) }
	}
	killGroup := func(p proc.Process) error { return p.SignalGroup(unix.SIGKILL) }
	for name, test := range map[string]struct {
		part         string
		args         []string
		act          func(proc.Process) error
		status, says string
	}{
		"exit":           {"exits", []string{self}, nil, "exit status 7", ""},
		"time-out":       {"hangs", []string{self, "-test.timeout=5s"}, nil, "exit status 2", "test timed out"},
		"SIGTERM":        {"hangs", []string{self}, send(unix.SIGTERM), "exit status 143", "was ended by SIGTERM"},
		"SIGKILL":        {"hangs", []string{self}, send(unix.SIGKILL), "signal: killed", ""},
		"group killed":   {"hangs", []string{self}, killGroup, "signal: killed", ""},
		"its go is gone": {"hangs", []string{"bash", "-c", standInForGo, self}, send(unix.SIGKILL), "signal: killed", ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := start(t, test.part, test.args...)
			if test.act != nil {
				check(t, test.act(s.process))
			}
			s.end(t, test.status, test.says)
			if left := s.leftCgroups(); len(left) > 0 {
				t.Errorf("it left %v", left)
			}
		})
	}
}

// standInForGo passes its output down, where go test would put a pipe of its own between.
const standInForGo = `printf go >/proc/$$/comm; "$0" "$@"; exit`

func TestTheNextRunClearsAfterAKilledInit(t *testing.T) {
	s := start(t, "hangs", os.Args[0])
	if len(s.cgroups) == 0 {
		t.Skip("this machine allows no caps")
	}
	first := proc.Children(s.process.PID)[0]
	check(t, s.process.Signal(unix.SIGSTOP))
	check(t, unix.Waitid(unix.P_PID, s.process.PID, new(unix.Siginfo), unix.WSTOPPED|unix.WNOWAIT, nil))
	check(t, first.Signal(unix.SIGKILL))
	check(t, s.process.Signal(unix.SIGKILL))
	s.end(t, "signal: killed", "")
	for deadline := time.Now().Add(patience); proc.Exists(first.PID) && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
	if len(s.leftCgroups()) == 0 {
		t.Fatal("there is nothing to clear")
	}
	start(t, "exits", os.Args[0]).end(t, "exit status 7", "")
	if left := s.leftCgroups(); len(left) > 0 {
		t.Errorf("it left %v", left)
	}
}

func TestACapBindsAndIsNamed(t *testing.T) {
	if !slices.ContainsFunc(inherited().Cgroups, func(dir string) bool { return strings.Contains(dir, "/pids/") }) {
		t.Skip("only v1 lets a cgroup with processes have capped children")
	}
	start(t, "forks", os.Args[0]).end(t, "exit status 0", "the cap pids.max = 1 was met")
}

func TestRoomGivesTheFigures(t *testing.T) {
	check(t, Room(1, 1))
	err := Room(math.MaxInt32, math.MaxInt32)
	want := []string{"needs 2147483647 MiB, and the machine's available memory leaves ", "threads, and kernel.pid_max"}
	for _, dir := range inherited().Cgroups {
		want = append(want, dir+"/")
	}
	for _, words := range want {
		if err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("got %v, want %q in it", err, words)
		}
	}
}
