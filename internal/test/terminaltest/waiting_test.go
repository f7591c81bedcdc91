package terminaltest

import (
	"strings"
	"testing"
)

func TestWaitingLineUpdatesInPlace(t *testing.T) {
	term := open(t)
	term.occupy()
	term.resize(30, 60)
	term.run("gpurun echo ran")
	first := term.expect(`job 2 is waiting, place 1, for (\w+) so far`)
	for term.expect(`place 1, for (\w+) so far`) == first {
		continue
	}
	term.shows(`\Agpurun: job 2 is waiting.{1,35}\z`)
	term.Open("holder")
	term.prompt(0)
	term.shows(`\Agpurun: job 2 started.*\nran$`)
}

func TestWaitingLineFollowsThePlace(t *testing.T) {
	term := open(t)
	term.occupy()
	term.gpurun("-d", "true")
	term.run("gpurun true")
	term.expect("place 2")
	term.gpurun("--cancel", "2")
	term.expect("place 1")
}

func TestBackgroundWaiterDoesNotDrawOverThePrompt(t *testing.T) {
	term := open(t)
	term.occupy()
	term.run("gpurun true &")
	term.expect("job 2 is waiting")
	term.Open("holder")
	term.expect("job 2 succeeded")
	term.neverShowed("\r\x1b[K")
}

func TestCtrlCLeavesTheQueue(t *testing.T) {
	for _, flags := range []string{"", "--tty never", "--each n=1,2 --name {n}"} {
		t.Run("gpurun "+flags, func(t *testing.T) {
			term := open(t)
			term.occupy()
			term.run("for i in 1 2; do gpurun " + flags + " true; done")
			term.expect("waiting")
			term.press(ctrlC)
			term.prompt(130)
			term.shows("^gpurun: job 2 was cancelled before it started")
			term.awaitJSON("--status", "jobs.*.id", "[1]")
		})
	}
}

func TestCtrlBackslashLeavesTheQueue(t *testing.T) {
	term := open(t)
	term.occupy()
	term.run("gpurun true")
	term.expect("waiting")
	term.press(ctrlBackslash)
	term.prompt(143)
}

func TestSuspendedWaiterIsPassedOver(t *testing.T) {
	term := open(t)
	term.occupy()
	term.run("gpurun echo ran $((6*7))")
	term.expect("job 2 is waiting")
	term.press(ctrlZ)
	term.prompt(148)
	term.Open("holder")
	term.gpurun("true")
	term.awaitJob("2", "waiting")
	term.run("fg")
	term.expect(`ran 42\r`)
	term.prompt(0)
}

func TestCancelASuspendedWaiter(t *testing.T) {
	term := open(t)
	term.occupy()
	term.run("gpurun true")
	term.expect("job 2 is waiting")
	term.press(ctrlZ)
	term.prompt(148)
	term.gpurun("--cancel", "2")
	term.awaitEnd("2", "cancelled")
	term.expect("job 2 was cancelled")
}

func TestSweepShowsItsProgress(t *testing.T) {
	term := open(t)
	term.run("gpurun --each code=0,3,00 gate g{code} {code}")
	term.expect(`\[\.+\] 0/3 done, 0 failed, 1 running`)
	term.Open("g0")
	term.Open("g3")
	term.expect(`\[#+\.+\] 2/3 done, 1 failed, 1 running, about .* left`)
	term.Open("g00")
	term.prompt(1)
	term.shows(`^gpurun: run 1\.2 failed, exit code 3`)
	if strings.Contains(term.screen(), "done,") {
		t.Errorf("the bar is still on the screen:\n%s", term.screen())
	}
}

func TestLadderCoversASweep(t *testing.T) {
	term := open(t)
	term.run("gpurun --each n=1..3 ./train {n}")
	term.pid("epoch")
	term.stop()
	term.pid("save")
	term.insist()
	term.prompt(130)
	term.awaitJSON("--status", "jobs.len", "0")
	if log := term.gpurun("--logs", "1.1"); strings.Count(log, "saving") != 1 {
		t.Errorf("the run should have been asked to stop once:\n%s", log)
	}
}

func TestCtrlZCoversASweep(t *testing.T) {
	term := open(t)
	term.run("gpurun -n0 --max-parallel 2 --each g=a,b,c gate {g}")
	runs := []int{term.pid("a"), term.pid("b")}
	term.press(ctrlZ)
	term.prompt(148)
	for _, pid := range runs {
		term.awaitStopped(pid, true)
	}
	term.run("fg")
	for _, gate := range []string{"a", "b", "c"} {
		term.Open(gate)
	}
	term.prompt(0)
}
