package terminaltest

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"gpurun/internal/sys/proc"
	"gpurun/internal/test/testbed"
)

func (term *terminal) awaitLog(id, text string) {
	term.t.Helper()
	term.eventually(text+" in the log", func() bool {
		log, _ := term.Command("gpurun", "--logs", id).Output()
		return strings.Contains(string(log), text)
	})
}

// awaitStandIn waits until the keeper is ready for tee's death, with its own end of the pipe.
func (term *terminal) awaitStandIn() {
	term.t.Helper()
	term.eventually("the keeper to open its pipe for reading", func() bool {
		for _, front := range proc.Children(term.shell) {
			for _, keeper := range proc.Children(front.PID) {
				pipe, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/1", keeper.PID))
				links, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", keeper.PID))
				for _, link := range links {
					target, _ := os.Readlink(link)
					if info, err := os.Lstat(link); err == nil && target == pipe && info.Mode()&0o600 == 0o400 {
						return true
					}
				}
			}
		}
		return false
	})
}

// hangUpOnAll also waits for what the shell started, since a dying tee can still swallow one read.
func (term *terminal) hangUpOnAll() {
	term.t.Helper()
	started := proc.Children(term.shell)
	term.hangUp()
	for _, p := range started {
		term.eventually(p.Name+" to end", func() bool { return !testbed.Alive(p.PID) })
	}
}

func TestBatchJobOutlivesItsTerminal(t *testing.T) {
	for _, command := range []string{
		"gpurun ./train", "gpurun ./train &", "gpurun ./train 2>&1 | tee log", "gpurun ./train | tee log",
		"bash -c 'gpurun ./train; true'",
		"gpurun gpurun ./train",
	} {
		t.Run(command, func(t *testing.T) {
			term := open(t)
			term.run(command)
			term.expect("training")
			if strings.Contains(command, "tee") {
				term.awaitStandIn()
			}
			front := term.front("train")
			term.hangUpOnAll()
			term.eventually("the front to end", func() bool { return !testbed.Alive(front) })
			term.awaitJob("1", "running")
			term.Open("epoch")
			term.awaitEnd("1", "succeeded")
			term.awaitLog("1", "trained\n")
		})
	}
}

func TestNoOutputIsLostToAFileWhenTheTerminalCloses(t *testing.T) {
	for _, command := range []string{
		"gpurun ./train >out", "gpurun --log out ./train", "nohup gpurun ./train >out &", "gpurun --tty never ./train >out",
	} {
		t.Run(command, func(t *testing.T) {
			term := open(t)
			term.run(command)
			term.pid("epoch")
			term.hangUp()
			term.Open("epoch")
			term.awaitEnd("1", "succeeded")
			term.awaitFile("out", "training\n")
			term.awaitFile("out", "trained\n")
		})
	}
}

func TestBusyWriterOutlivesItsTerminal(t *testing.T) {
	for _, rest := range []string{"", "2>&1 | tee /dev/null"} {
		t.Run("gpurun "+rest, func(t *testing.T) {
			term := open(t)
			term.run("gpurun sh -ec 'until [ -e enough ]; do echo step; sleep 0.01; done; seq 50000' " + rest)
			term.expect("step")
			if rest != "" {
				term.awaitStandIn()
			}
			term.awaitLog("1", "started on") // or that line may come among the numbers
			term.hangUpOnAll()
			term.write("enough", "")
			term.awaitEnd("1", "succeeded")
			term.awaitLog("1", numbers(50000))
		})
	}
}

func TestTeeDiesLongBeforeTheFrontSeesTheTerminalClose(t *testing.T) {
	term := open(t)
	// This shell outlives the terminal, and so wakes nobody.
	term.run(`exec bash -c 'trap : HUP; gpurun -q sh -ec "gate go; seq 50000" | tee /dev/null'`)
	front := term.front("go")
	term.awaitStandIn()
	term.signal(front, unix.SIGSTOP)
	term.awaitStopped(front, true)
	term.check(term.master.Close())
	for _, tee := range proc.Children(term.shell) {
		if tee.PID != front {
			term.kill(tee.PID)
			term.eventually("tee to end", func() bool { return !testbed.Alive(tee.PID) })
		}
	}
	term.Open("go")
	term.awaitEnd("1", "succeeded")
	term.awaitLog("1", numbers(50000))
}

func TestTaskEndsBeforeTheFrontSeesTheTerminalClose(t *testing.T) {
	term := open(t)
	term.run("setsid -w gpurun ./train") // where no shell will wake it
	term.pid("epoch")
	front := term.parent(term.parent(term.pid("train")))
	term.signal(front, unix.SIGSTOP)
	term.awaitStopped(front, true)
	term.hangUp()
	term.Open("epoch")
	term.awaitEnd("1", "succeeded")
	term.awaitLog("1", "trained\ngpurun: job 1 succeeded")
}

func TestJobOutlivesExit(t *testing.T) {
	term := open(t)
	term.run("gpurun ./train &")
	term.expect("training")
	term.run("exit")
	term.eventually("the shell to end", func() bool { return !testbed.Alive(term.shell) })
	term.hangUp()
	term.Open("epoch")
	term.awaitEnd("1", "succeeded")
	term.awaitLog("1", "trained\n")
}

func TestWaiterKeepsItsPlace(t *testing.T) {
	for _, rest := range []string{"", "2>&1 | tee log"} {
		t.Run("gpurun "+rest, func(t *testing.T) {
			term := open(t)
			term.occupy()
			term.run("gpurun echo ran $((6*7)) " + rest)
			term.expect("job 2 is waiting")
			if rest != "" {
				term.awaitStandIn()
			}
			term.hangUpOnAll()
			term.awaitJob("2", "waiting")
			term.Open("holder")
			term.awaitEnd("2", "succeeded")
			term.awaitLog("2", "ran 42\n")
		})
	}
}

func TestSuspendedJobGoesOnWhenItsTerminalCloses(t *testing.T) {
	term := open(t)
	term.suspendTraining()
	term.hangUp()
	term.awaitJob("1", "running")
	term.Open("epoch")
	term.awaitEnd("1", "succeeded")
	term.awaitLog("1", "trained\n")
}

func TestSuspendedJobOutlivesBashsLastSIGTERM(t *testing.T) {
	term := open(t)
	term.suspendTraining()
	front := term.front("train")
	// Bash does this only when it loses a race, so the test plays its part.
	// The stopped front gets the signal once the terminal has closed.
	term.signal(front, unix.SIGTERM)
	term.hangUp()
	term.awaitJob("1", "running")
	term.Open("epoch")
	term.awaitEnd("1", "succeeded")
}

func TestQuestionAfterTheTerminalClosedGetsEndOfFile(t *testing.T) {
	term := open(t)
	term.run("gpurun sh -c 'gate ask; read answer || echo no answer'")
	term.pid("ask")
	term.hangUp()
	term.Open("ask")
	term.awaitEnd("1", "succeeded")
	term.awaitLog("1", "no answer")
}

func TestInteractiveJobIsHungUp(t *testing.T) {
	term := open(t)
	term.run("gpurun env PS1='inner: ' bash --norc")
	term.expect("inner: ")
	term.run("gate child")
	child := term.pid("child")
	term.hangUp()
	term.awaitEnd("1", "cancelled")
	term.awaitJSON("--status", "gpus.0.state", "free")
	if testbed.Alive(child) {
		t.Error("the shell's child is still there")
	}
}

func TestSweepOutlivesItsTerminal(t *testing.T) {
	term := open(t)
	term.run("gpurun --each g=a,b gate {g}")
	term.pid("a")
	term.hangUp()
	term.Open("a")
	term.Open("b")
	term.awaitEnd("1", "succeeded")
	term.awaitJSON("--status", "jobs.len", "0")
	term.pid("b")
}
