package proc

import (
	"bufio"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// startShell starts a shell under this name, in a new session, and returns once it waits for input.
func startShell(t *testing.T, name string, env ...string) *exec.Cmd {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	check(t, os.Symlink("/bin/sh", path))
	cmd := &exec.Cmd{
		Path: path, Args: []string{"sh", "-c", "trap : USR1; echo; read line", "two words"}, Env: env,
		SysProcAttr: &unix.SysProcAttr{Setsid: true},
	}
	_, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	check(t, errors.Join(inErr, outErr, cmd.Start()))
	child := Child(cmd.Process.Pid)
	t.Cleanup(func() { _, _ = child.Signal(unix.SIGKILL), cmd.Wait() })
	_, err := bufio.NewReader(out).ReadByte()
	check(t, err)
	return cmd
}

func TestReadIsNotFooledByAName(t *testing.T) {
	const name = "a) Z 1 (b\n) T"
	cmd := startShell(t, name, "TAG_NOT=1", "LONG="+strings.Repeat("x", 5000), "TAG=a=b")
	pid := cmd.Process.Pid
	p, err := Read(pid)
	if err != nil || p.Name != name || p.Parent != os.Getpid() || p.Session != pid || p.Group != pid || p.Dying() ||
		p.Stopped() {
		t.Errorf("got %+v, %v", p, err)
	}
	if got := Args(pid); !slices.Equal(got, cmd.Args) {
		t.Errorf("its arguments are %q", got)
	}
	if Getenv(pid, "TAG") != "a=b" || Getenv(pid, "AG") != "" {
		t.Errorf("TAG is %q, and AG %q", Getenv(pid, "TAG"), Getenv(pid, "AG"))
	}
	if uid, known := Owner(pid); !known || uid != os.Getuid() {
		t.Errorf("its owner is %d", uid)
	}
	if !Catches(pid, unix.SIGUSR1) || Catches(pid, unix.SIGURG) {
		t.Error("it catches SIGUSR1, and not SIGURG")
	}
	is := func(p Process) bool { return p.PID == pid }
	if !slices.ContainsFunc(Children(os.Getpid()), is) || !slices.ContainsFunc(All(), is) {
		t.Error("it is not listed")
	}
}

func TestAliveThroughALife(t *testing.T) {
	cmd := startShell(t, "sh")
	pid := cmd.Process.Pid
	p, err := Read(pid)
	check(t, err)
	if !Alive(pid, p.Start) || Alive(pid, p.Start-1) || Alive(0, 0) || Alive(-1, 0) {
		t.Error("only its own pid and start time may count")
	}
	after := func(sig unix.Signal, event int) Process {
		check(t, errors.Join(Child(cmd.Process.Pid).Signal(sig),
			unix.Waitid(unix.P_PID, pid, new(unix.Siginfo), event|unix.WNOWAIT, nil)))
		p, err := Read(pid)
		check(t, err)
		return p
	}
	if !after(unix.SIGSTOP, unix.WSTOPPED).Stopped() || !Alive(pid, p.Start) {
		t.Error("it is stopped, and alive")
	}
	if !after(unix.SIGKILL, unix.WEXITED).Dead() || Alive(pid, p.Start) {
		t.Error("a zombie is dead")
	}
	if _ = cmd.Wait(); Alive(pid, p.Start) {
		t.Error("it is gone")
	}
}

func TestLockHolder(t *testing.T) {
	file, err := os.Create(filepath.Join(t.TempDir(), "lock"))
	check(t, err)
	defer file.Close()
	check(t, unix.Flock(int(file.Fd()), unix.LOCK_EX))
	// The kernel's list can skip a line while other processes lock and unlock.
	for tries := 0; LockHolder(file.Name()) != os.Getpid(); tries++ {
		if tries == 100 {
			t.Fatalf("the holder is %d, want %d", LockHolder(file.Name()), os.Getpid())
		}
	}
	check(t, unix.Flock(int(file.Fd()), unix.LOCK_UN))
	if LockHolder(file.Name()) == os.Getpid() || LockHolder(file.Name()+".absent") != 0 {
		t.Error("a file that is not locked has a holder")
	}
}
