package stop

import (
	"bufio"
	"fmt"
	"io"
	"os/exec"
	"slices"
	"syscall"
	"testing"
	"time"

	"gpurun/internal/sys/proc"
)

// The loop handles SIGTERM, and forks a child for each line of code that it reads.
const loopSource = `
import os, signal, sys
signal.signal(signal.SIGTERM, lambda *_: None)
print(os.getpid())
for code in sys.stdin:
    if os.fork() == 0:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        print(os.getpid())
        exec(code)
        while True:
            signal.pause()
`

type loop struct {
	*testing.T
	pid int
	dir string
	in  io.Writer
	out *bufio.Reader
}

func startLoop(t *testing.T) *loop {
	if _, err := exec.LookPath("python3"); err != nil {
		t.Skip("no python3")
	}
	t.Parallel()
	cmd := exec.Command("python3", "-uBc", loopSource)
	cmd.Dir, cmd.SysProcAttr = t.TempDir(), &syscall.SysProcAttr{Setpgid: true}
	in, _ := cmd.StdinPipe()
	out, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	l := &loop{T: t, dir: cmd.Dir, in: in, out: bufio.NewReader(out)}
	t.Cleanup(func() {
		for _, p := range l.processes() {
			_ = syscall.Kill(p.PID, syscall.SIGKILL)
		}
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	l.pid = l.readNumber()
	return l
}

func (l *loop) readNumber() (n int) {
	if _, err := fmt.Fscanln(l.out, &n); err != nil {
		l.Fatal(err)
	}
	return n
}

func (l *loop) fork(code string) proc.Process {
	if _, err := fmt.Fprintln(l.in, code); err != nil {
		l.Fatal(err)
	}
	child, err := proc.Read(l.readNumber())
	if err != nil {
		l.Fatal(err)
	}
	return child
}

func (l *loop) processes() (all []proc.Process) {
	if top, err := proc.Read(l.pid); err == nil {
		all = append(all, top)
	}
	for i := 0; i < len(all); i++ {
		all = append(all, proc.Children(all[i].PID)...)
	}
	return all
}

func (l *loop) await(what string, done func() bool) {
	l.Helper()
	for limit := time.Now().Add(time.Minute); !done(); time.Sleep(Interval) {
		if time.Now().After(limit) {
			l.Fatalf("waited a minute for %s", what)
		}
	}
}

func TestAWorkerForkedAfterTheListingIsSpared(t *testing.T) {
	l := startLoop(t)
	var worker proc.Process
	request := Request{Signal: syscall.SIGTERM, Before: func(syscall.Signal, []int) { worker = l.fork("pass") }}
	request.Ask(l.processes(), l.pid)

	// Of two fatal signals, the first is the one that a process dies of.
	_ = syscall.Kill(worker.PID, syscall.SIGKILL)
	l.await("it to die", func() bool {
		now, err := proc.Read(worker.PID)
		return err == nil && now.Dead()
	})
	l.fork(fmt.Sprintf(`print(open("/proc/%d/stat").read().split()[-1])`, worker.PID))
	if sig := syscall.Signal(l.readNumber()); sig != syscall.SIGKILL {
		t.Errorf("the worker died of %v", sig)
	}
}

// A loaded machine can keep a worker from its name for seconds. Here vfork does.
func TestAWorkerThatIsSlowToStartIsSpared(t *testing.T) {
	l := startLoop(t)
	if err := syscall.Mkfifo(l.dir+"/never", 0o600); err != nil {
		t.Fatal(err)
	}
	worker := l.fork(`os.posix_spawn("/bin/true", ["true"], {}, setpgroup=0, file_actions=[(os.POSIX_SPAWN_OPEN, 0, "never", os.O_RDONLY, 0)])`)
	l.await("it to be held up", func() bool {
		children := proc.Children(worker.PID)
		return len(children) == 1 && children[0].Group != l.pid
	})
	idleRank, busyRank := l.fork("pass"), l.fork("while True: pass")

	var signalled []int
	request := Request{Signal: syscall.SIGTERM, Before: func(_ syscall.Signal, pids []int) { signalled = append(signalled, pids...) }}
	request.Ask(l.processes(), l.pid)
	l.await("the ranks to be stopped", func() bool {
		request.Tend(l.processes)
		return !alive(idleRank) && !alive(busyRank)
	})
	if slices.Contains(signalled, worker.PID) {
		t.Error("the worker was taken for a rank")
	}
}
