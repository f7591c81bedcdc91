package gpu_test

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/sys/proc"
	"gpurun/internal/test/testbed"
)

// inits lists the pids that have called Init.
func inits() (pids []int) {
	log, _ := os.ReadFile(filepath.Join(filepath.Dir(os.Getenv("FAKE_GPUS")), "inits"))
	for line := range strings.Lines(string(log)) {
		var pid int
		if _, err := fmt.Sscanf(line, "init %d\n", &pid); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids
}

func awaitInit(t *testing.T) int {
	t.Helper()
	testbed.Eventually(t, "Init", func() bool { return len(inits()) > 0 })
	return inits()[0]
}

func awaitGone(t *testing.T, pid int) {
	t.Helper()
	testbed.Eventually(t, "the child to end", func() bool { return !testbed.Alive(pid) })
}

func wantError(t *testing.T, err error, says string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), says) || strings.Contains(err.Error(), "\n") {
		t.Errorf("got %v, want one line with %q", err, says)
	}
}

func TestHangEndsTheChildAndTheNextSampleStartsAnother(t *testing.T) {
	add := machine(t, "cards 1 total=10")
	p := newProbe(t)
	sample(t, p)
	pid := p.PID()
	add("hang query")
	_, err := p.Sample(50 * time.Millisecond)
	wantError(t, err, "did not answer within 50ms")
	awaitGone(t, pid)
	add("hang off")
	wantCards(t, sample(t, p), "0:-1 0/10/10 0% []")
}

func TestCloseInterruptsSample(t *testing.T) {
	machine(t, "hang init")
	p := newProbe(t)
	result := make(chan error)
	go func() {
		_, err := p.Sample(testbed.Patience)
		result <- err
	}()
	pid := awaitInit(t)
	// Closing again covers a child that got here before Sample had recorded it.
	testbed.Eventually(t, "the child to end", func() bool {
		p.Close()
		return !testbed.Alive(pid)
	})
	wantError(t, <-result, "closed")
}

func TestKilledChildIsNamed(t *testing.T) {
	machine(t, "cards 1")
	p := newProbe(t)
	sample(t, p)
	must(t, p.Process().Signal(unix.SIGKILL))
	awaitGone(t, p.PID())
	_, err := p.Sample(testbed.Patience)
	wantError(t, err, "the NVIDIA driver crashed when asked (signal: killed)")
	sample(t, p)
}

func TestHungChildEndsWithItsParent(t *testing.T) {
	machine(t, "hang init")
	parent := exec.Command("/proc/self/exe", "sample-once")
	must(t, parent.Start())
	pid := awaitInit(t)
	must(t, proc.Child(parent.Process.Pid).Signal(unix.SIGKILL))
	_ = parent.Wait()
	awaitGone(t, pid)
}

func TestChildIsNoPartOfTheJob(t *testing.T) {
	machine(t, "cards 1")
	t.Setenv("GPURUN_JOB_ID", "7")
	var pipe [2]int
	must(t, unix.Pipe(pipe[:])) // inheritable, like a lease
	lease := os.NewFile(uintptr(pipe[0]), "lease")
	defer lease.Close()

	p := newProbe(t)
	sample(t, p)
	unix.Close(pipe[1])
	if rest, err := io.ReadAll(lease); err != nil || len(rest) > 0 {
		t.Errorf("the pipe gave %q, %v", rest, err)
	}
	environ, err := os.ReadFile(fmt.Sprintf("/proc/%d/environ", p.PID()))
	must(t, err)
	if strings.Contains(string(environ), "GPURUN_JOB_") {
		t.Error("the child has the job's variables")
	}
	if group, _ := unix.Getpgid(p.PID()); group != unix.Getpgrp() {
		t.Errorf("the child is in group %d, not %d", group, unix.Getpgrp())
	}
	for _, signal := range []unix.Signal{unix.SIGINT, unix.SIGTSTP, unix.SIGHUP, unix.SIGQUIT, unix.SIGUSR1, unix.SIGUSR2} {
		must(t, p.Process().Signal(signal))
	}
	sample(t, p)
}
