package terminaltest

import (
	"strings"
	"testing"
)

const leaveKey = "\x1d"

func (term *terminal) attach(job string) {
	term.t.Helper()
	term.run("gpurun --attach " + job)
	term.expect(`attached to .*Ctrl-\] leaves`)
}

// reconnect closes the window, and opens another.
func (term *terminal) reconnect() *terminal {
	term.t.Helper()
	term.hangUp()
	return term.another()
}

// startTraining leaves ./train running as job 1, and returns a window with a prompt.
var startTraining = map[string]func(*terminal) *terminal{
	"detached": func(term *terminal) *terminal {
		term.finish("gpurun -d ./train")
		term.pid("epoch")
		return term
	},
	"closed": func(term *terminal) *terminal {
		term.run("gpurun ./train")
		term.pid("epoch")
		return term.reconnect()
	},
	"open": func(term *terminal) *terminal {
		term.run("gpurun ./train")
		term.pid("epoch")
		return term.another()
	},
}

func TestAttachClimbsTheLadder(t *testing.T) {
	for name, start := range startTraining {
		t.Run(name, func(t *testing.T) {
			term := start(open(t))
			term.attach("")
			term.expect("training")
			term.press(ctrlC)
			term.expect("press Ctrl-C again")
			term.awaitJob("1", "running")
			term.press(ctrlC)
			term.expect("saving")
			term.Open("save")
			term.expect("checkpoint saved")
			term.expect("job 1 was cancelled by Ctrl-C")
			term.prompt(130)
		})
	}
}

func TestLeavingNeverStopsTheJob(t *testing.T) {
	for name, start := range startTraining {
		t.Run(name, func(t *testing.T) {
			term := start(open(t))
			term.attach("1")
			term.press(ctrlZ + leaveKey)
			term.expect("job 1 goes on")
			term.prompt(75)
			term.attach("1")
			term = term.reconnect()
			term.attach("1")
			term.Open("epoch")
			term.expect("trained")
			term.prompt(0)
			term.shows("^training\ntrained\ngpurun: job 1 succeeded")
		})
	}
}

func TestAttachToAWaitingJobAsksBeforeItLeavesTheQueue(t *testing.T) {
	term := open(t)
	term.occupy()
	term.finish("gpurun -d true")
	term.attach("2")
	term.press(ctrlC)
	term.expect("take it out of the queue")
	term.awaitJob("2", "waiting")
	term.press(ctrlC)
	term.prompt(130)
}

func TestKeysAndSizeReachTheTask(t *testing.T) {
	term := open(t)
	term.run(`gpurun sh -c 'gate ask; stty size; read a; stty size; exit ${#a}'`)
	term.pid("ask")
	term = term.reconnect()
	term.resize(41, 151)
	term.attach("1")
	term.press("sec")
	term.expect("sec") // so the keeper has the size
	term.Open("ask")
	term.expect("41 151")
	term.press("ret" + enter)
	term.prompt(6)
	term.equal("the task's output", term.gpurun("-q", "--logs"), "41 151\n\n41 151\n")
}

// debug has a job come to its breakpoint once the gate "bug" opens.
func debug(t *testing.T, first string) *terminal {
	term := open(t, "python3")
	term.write("bug.py", "import subprocess, time\n"+first+
		"\nloss = 6 * 7\nsubprocess.run(['gate', 'bug'])\nbreakpoint()\nprint('trained')\n")
	term.run("gpurun $PYTHON bug.py")
	term.pid("bug")
	return term
}

func (term *terminal) useDebugger() {
	term.t.Helper()
	term.expect(`\(Pdb\) `)
	term.press("p loss" + enter)
	term.expect(`42\r\n\(Pdb\) `)
	term.press("c" + enter)
	term.expect("trained")
	term.prompt(0)
	if log := term.gpurun("-q", "--logs"); !strings.HasSuffix(log, "(Pdb) trained\n") || strings.Contains(log, "p loss") {
		term.t.Errorf("the log has %q", log)
	}
}

func TestBreakpointAfterTheTerminalClosedWaitsForItsUser(t *testing.T) {
	term := debug(t, "").reconnect()
	term.Open("bug")
	term.awaitLog("1", "waits 30m for gpurun --attach")
	term.attach("1")
	term.press(leaveKey)
	term.prompt(75)
	term.attach("1")
	term.useDebugger()
}

func TestBreakpointWhileAttached(t *testing.T) {
	term := debug(t, "").reconnect()
	term.attach("1")
	term.Open("bug")
	term.useDebugger()
}

// The server may take hours to notice that ssh has dropped.
func TestBreakpointOfALongJobOutlivesATerminalThatNobodyWatched(t *testing.T) {
	term := debug(t, "for _ in range(120): time.sleep(0.1)") // in steps, which a stall cannot use up
	term.Open("bug")
	term.expect(`\(Pdb\) `)
	term.awaitRaw()
	term = term.reconnect()
	term.attach("1")
	term.useDebugger()
}

func TestSessionWithAVisitorOutlivesItsFirstTerminal(t *testing.T) {
	first := debug(t, "")
	first.Open("bug")
	first.expect(`\(Pdb\) `)
	term := first.another()
	term.attach("1")
	term.press("p 'visi' + 'tor'" + enter)
	term.expect("visitor")
	first.hangUp()
	term.useDebugger()
}
