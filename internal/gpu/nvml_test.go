//go:build cgo

package gpu_test

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"gpurun/internal/gpu"
	"gpurun/internal/sys/proc"
	"gpurun/internal/test/testbed"
)

func TestSamplesFollowTheDriverAfterOneInit(t *testing.T) {
	add := machine(t, "cards 2 total=100 energy=5\nlink 0,1 board")
	task := exec.Command("sleep", "1000")
	must(t, task.Start())
	child := proc.Child(task.Process.Pid)
	defer func() { _, _ = child.Signal(syscall.SIGKILL), task.Wait() }()
	add(fmt.Sprintf("process 1 %d 60", task.Process.Pid))
	p := newProbe(t)
	wantCards(t, sample(t, p), "0:-1 0/100/100 0% []", fmt.Sprintf("1:-1 60/100/100 0%% [{%d 60 false}]", task.Process.Pid))

	must(t, child.Signal(syscall.SIGKILL))
	awaitGone(t, task.Process.Pid)
	add("card 0 lost\ncard 1 energy=9")
	s := sample(t, p)
	wantCards(t, s, "0:-1 the driver has lost it", "1:-1 0/100/100 0% []")
	if c := s.Cards[1]; c.EnergyMJ != 9 || c.Links[0] != 6 {
		t.Errorf("energy %d and links %v, want 9 and [6 0]", c.EnergyMJ, c.Links)
	}
	if pids := inits(); len(pids) != 1 || pids[0] == os.Getpid() {
		t.Errorf("Init was called by %v, want one child", pids)
	}
}

func TestOldDriverIsNotAskedWhatItLacks(t *testing.T) {
	old := testbed.OldFakeDriver(t)
	machine(t, "cards 2 total=1000 reserved=90\nlink 0,1 bridge\nprocess 1 11 5 ghost\nprocess 1 12 6 ghost")
	t.Setenv("LD_LIBRARY_PATH", old)
	s := sample(t, newProbe(t))
	wantCards(t, s, "0:-1 90/1000/1000 0% []", "1:-1 101/1000/1000 0% [{11 5 false} {12 6 false}]")
	if c := s.Cards[0]; c.EnergyMJ != gpu.Unknown || c.Links[1] != 3 {
		t.Errorf("energy %d and links %v, want unknown and [0 3]", c.EnergyMJ, c.Links)
	}
}

func TestDriverThatKillsItsCallerIsNamed(t *testing.T) {
	for line, says := range map[string]string{
		"crash init":   "SIGSEGV",
		"crash query":  "SIGSEGV",
		"crash symbol": "symbol lookup error",
	} {
		t.Run(line, func(t *testing.T) {
			add := machine(t, "cards 1\n"+line)
			p := newProbe(t)
			_, err := p.Sample(testbed.Patience)
			wantError(t, err, says)
			add("crash off")
			sample(t, p)
		})
	}
}
