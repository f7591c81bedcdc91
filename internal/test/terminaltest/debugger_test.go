package terminaltest

import (
	"testing"

	"gpurun/internal/test/testbed"
)

// startDebugger leaves a training script at its one breakpoint.
func startDebugger(t *testing.T) *terminal {
	term := open(t, "python3")
	term.write("bug.py", "import subprocess\nbreakpoint()\nsubprocess.run(['gate', 'epoch'])\nprint('trained')\n")
	term.run("gpurun $PYTHON bug.py")
	term.expect(`\(Pdb\) `)
	term.eventually("pdb to wait", func() bool { return term.taskSleeps("1") })
	return term
}

func TestDebuggerThatHasContinuedOutlivesItsTerminal(t *testing.T) {
	term := startDebugger(t)
	term.press("c" + enter)
	front := term.front("epoch")
	term.hangUp()
	term.eventually("the front to end", func() bool { return !testbed.Alive(front) })
	term.awaitJob("1", "running")
	term.Open("epoch")
	term.awaitEnd("1", "succeeded")
	term.awaitLog("1", "trained\n")
}

func TestDebuggerAtItsPromptEndsWithItsTerminal(t *testing.T) {
	term := startDebugger(t)
	term.hangUp()
	term.awaitJSON("--status", "gpus.0.state", "free")
	if term.read("epoch.pid") != "" {
		t.Error("it went on past its breakpoint")
	}
}
