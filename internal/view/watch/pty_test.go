package watch

import (
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"gpurun/internal/sys/proc"
	"gpurun/internal/test/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// session is a program on a pseudo-terminal of its own.
type session struct {
	t             *testing.T
	cmd           *exec.Cmd
	master, slave *os.File
	modes         unix.Termios // before the program started

	mutex  sync.Mutex
	output []byte
}

func startSession(t *testing.T, cmd *exec.Cmd) *session {
	s := &session{t: t, cmd: cmd}
	master, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	must(t, err)
	must(t, unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(master, unix.TIOCGPTN)
	must(t, err)
	s.master = os.NewFile(uintptr(master), "pty")
	s.slave, err = os.OpenFile("/dev/pts/"+strconv.Itoa(number), os.O_RDWR|unix.O_NOCTTY, 0)
	must(t, err)
	t.Cleanup(func() { s.master.Close(); s.slave.Close() })
	s.resize(100, 30)
	s.modes = s.modesNow()
	cmd.Env = append(cmd.Env, "TERM=xterm", "NO_COLOR=1")
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr.Setctty = s.slave, s.slave, s.slave, true
	must(t, cmd.Start())
	go func() {
		buffer := make([]byte, 4096)
		for n, err := s.master.Read(buffer); err == nil; n, err = s.master.Read(buffer) {
			s.mutex.Lock()
			s.output = append(s.output, buffer[:n]...)
			s.mutex.Unlock()
		}
	}()
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the terminal got %q", s.text())
		}
	})
	return s
}

func (s *session) text() string {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return string(s.output)
}

func (s *session) modesNow() unix.Termios {
	modes, err := unix.IoctlGetTermios(int(s.slave.Fd()), unix.TCGETS)
	must(s.t, err)
	return *modes
}

func (s *session) resize(width, height uint16) {
	must(s.t, unix.IoctlSetWinsize(int(s.slave.Fd()), unix.TIOCSWINSZ, &unix.Winsize{Col: width, Row: height}))
}

func (s *session) press(keys string) {
	_, err := s.master.WriteString(keys)
	must(s.t, err)
}

func (s *session) await(pattern string) {
	s.t.Helper()
	wanted := regexp.MustCompile("(?s)" + pattern)
	testbed.Eventually(s.t, pattern, func() bool { return wanted.MatchString(s.text()) })
}

func (s *session) awaitExit() error {
	s.t.Helper()
	testbed.Eventually(s.t, "the exit", func() bool { return !testbed.Alive(s.cmd.Process.Pid) })
	return s.cmd.Wait()
}

func (s *session) awaitCleanExit() {
	s.t.Helper()
	must(s.t, s.awaitExit())
	s.await(regexp.QuoteMeta(leaveScreen) + "$")
	if s.modesNow() != s.modes {
		s.t.Error("the terminal's modes are not restored")
	}
}

func bed(t *testing.T) *testbed.Bed {
	t.Parallel()
	b := testbed.New(t)
	b.GPUs("cards 2")
	return b
}

func TestWatchInsideASlurmAllocation(t *testing.T) {
	b := bed(t)
	b.Setenv("SLURM_JOB_ID", "71")
	b.Setenv("CUDA_VISIBLE_DEVICES", "1")
	s := startSession(t, b.Command("gpurun", "--watch"))
	s.await(`1 GPU: 1 free`)
	s.press("q")
	s.awaitCleanExit()
}

func TestWatchIsLiveAndRedrawsOnlyWhatChanges(t *testing.T) {
	b := bed(t)
	s := startSession(t, b.Command("gpurun", "--watch"))
	s.await(`2 GPUs: 2 free`)
	s.await(`CPU mem [■·]{20} +\d+% util [■·]{20} +\d+%`)
	must(t, b.Command("gpurun", "-d", "-f", "0", "sh", "-c", "exec gate hold # \x1b[2J").Run())
	b.Scenario("card 0 util=50 used=20480")
	s.await(`1 busy, 1 free`)
	s.await(`0   mem ■{5}·{15}  25% util ■{10}·{10}  50%`)
	if text := s.text(); strings.Count(text, "1   mem") != 1 || strings.Contains(text, "\x1b[2J") ||
		strings.Contains(text, "\n") {
		t.Error("the screen was cleared or scrolled, or a line was drawn again for nothing")
	}
	s.press("\x1bOQ") // F2
	s.resize(50, 5)
	s.await(`lines 1-4 of \d+.*0   mem ■{3}·{9}  25%`)
	s.press("j")
	s.await(`lines 2-5 of`)
	s.press("q")
	s.awaitCleanExit()
}

func TestWatchQuitsWhileTheDriverHangs(t *testing.T) {
	for name, quit := range map[string]func(*session){
		"q":       func(s *session) { s.press("q") },
		"Ctrl-C":  func(s *session) { s.press(ctrlC) },
		"SIGTERM": func(s *session) { must(s.t, proc.Child(s.cmd.Process.Pid).Signal(syscall.SIGTERM)) },
	} {
		t.Run(name, func(t *testing.T) {
			b := bed(t)
			b.Scenario("hang init")
			b.Setenv("GPURUN_DRIVER_TIMEOUT", "1h")
			s := startSession(t, b.Command("gpurun", "--watch"))
			s.await(`Reading the status`)
			quit(s)
			s.awaitCleanExit()
		})
	}
}

func TestWatchEndsWithItsTerminal(t *testing.T) {
	s := startSession(t, bed(t).Command("gpurun", "--watch"))
	s.await(`2 free`)
	s.master.Close()
	_ = s.awaitExit() // it may have been in the middle of a write
}

func TestCtrlZGivesTheTerminalBack(t *testing.T) {
	s := startSession(t, bed(t).Command("bash", "-mc", `gpurun --watch; echo "stopped $?"; read -r; fg >/dev/null`))
	s.await(`2 free`)
	s.press(ctrlZ)
	s.await(regexp.QuoteMeta(leaveScreen) + `.*stopped 148`)
	if s.modesNow() != s.modes {
		t.Error("the terminal's modes are not restored")
	}
	s.press("\n")
	s.await(`stopped 148.*` + regexp.QuoteMeta(enterScreen) + `.*2 free`)
	s.press("q")
	s.awaitCleanExit()
}
