package stop

import (
	"bufio"
	"fmt"
	"io"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"gpurun/internal/sys/proc"
)

// The loop handles SIGTERM, and forks a child for each line of code that it reads.
const loopSource = `
import os, signal, sys
signal.signal(signal.SIGTERM, lambda *_: print(0))
print(os.getpid())
for code in sys.stdin:
    if os.fork() == 0:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        print(os.getpid())
        exec(code)
        while True:
            signal.pause()
os.killpg(0, signal.SIGKILL)
`

type loop struct {
	*testing.T
	proc.Process
	in  io.Writer
	out *bufio.Reader
}

func startLoop(t *testing.T) *loop {
	if _, err := exec.LookPath("python3"); err != nil {
		t.Skip("no python3")
	}
	t.Parallel()
	cmd := exec.Command("python3", "-uBc", loopSource)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	in, _ := cmd.StdinPipe()
	out, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	l := &loop{T: t, in: in, out: bufio.NewReader(out)}
	t.Cleanup(func() {
		in.Close()
		_ = cmd.Wait()
	})
	l.Process = l.readProcess()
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
	return l.readProcess()
}

func (l *loop) readProcess() proc.Process {
	p, err := proc.Read(l.readNumber())
	if err != nil {
		l.Fatal(err)
	}
	return p
}

func (l *loop) await(what string, done func() bool) {
	l.Helper()
	for limit := time.Now().Add(time.Minute); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(limit) {
			l.Fatalf("waited a minute for %s", what)
		}
	}
}

func TestAWorkerForkedAfterTheListingIsSpared(t *testing.T) {
	l := startLoop(t)
	forked := make(chan proc.Process, 1)
	request := Request{
		Signal: syscall.SIGTERM, Group: l.PID,
		List:   func() []proc.Process { return []proc.Process{l.Process} },
		Before: func(syscall.Signal, int) { forked <- l.fork("pass") },
	}
	request.Start()
	worker := <-forked
	l.readNumber() // from the handler

	// Of two fatal signals, the first is the one that a process dies of.
	if err := worker.Signal(syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	l.await("it to die", func() bool {
		now, err := proc.Read(worker.PID)
		return err == nil && now.Dead()
	})
	l.fork(fmt.Sprintf(`print(open("/proc/%d/stat").read().split()[-1])`, worker.PID))
	if sig := syscall.Signal(l.readNumber()); sig != syscall.SIGKILL {
		t.Errorf("the worker died of %v", sig)
	}
}

func TestAChildIsARankOnlyOnceItHasHadACore(t *testing.T) {
	l := startLoop(t)
	idle, busy := l.fork("pass"), l.fork("while True: pass")
	starved := whenTold(busy, time.Hour)
	for name, due := range map[string]func() bool{"idle": whenTold(idle, time.Hour), "busy": whenTold(busy, cpuToStart)} {
		l.await("the "+name+" rank", func() bool {
			if starved() {
				t.Fatal("a worker that is waiting for a core was taken for a rank")
			}
			return due()
		})
	}
}
