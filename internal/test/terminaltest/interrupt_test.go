package terminaltest

import (
	"strings"
	"testing"
	"time"

	"gpurun/internal/test/testbed"
)

// stop climbs two steps of the ladder.
func (term *terminal) stop() {
	term.t.Helper()
	term.press(ctrlC)
	term.expect(ladderWarning)
	term.press(ctrlC)
	before := term.seen
	term.expect("stopping it")
	term.seen = before // the task may have answered first
}

// insist presses Ctrl-C until it is late enough to kill.
func (term *terminal) insist() {
	term.t.Helper()
	for term.press(ctrlC); term.expect("only just|killing it") != "killing it"; term.press(ctrlC) {
		time.Sleep(500 * time.Millisecond)
	}
}

func TestOneCtrlCOnlyWarns(t *testing.T) {
	term := open(t)
	term.run("gpurun ./train")
	term.expect("training")
	term.press(ctrlC)
	term.expect(ladderWarning)
	term.Open("epoch")
	term.prompt(0)
	term.shows(`^gpurun: this job has run for .*\ntrained$`)
}

func TestSecondCtrlCLetsTheTaskSave(t *testing.T) {
	term := open(t)
	term.run("gpurun ./train")
	term.expect("training")
	term.stop()
	term.pid("save")
	term.awaitJob("1", "stopping")
	term.Open("save")
	term.prompt(130)
	term.shows(`^checkpoint saved\ngpurun: job 1 was cancelled by Ctrl-C`)
}

func TestThirdCtrlCKillsTheTree(t *testing.T) {
	term := open(t)
	term.run("gpurun sh -c 'setsid gate worker & exec ./train'")
	term.expect("training")
	worker := term.pid("worker")
	term.stop()
	term.pid("save")
	term.insist()
	term.prompt(130)
	term.neverShowed("checkpoint saved")
	if testbed.Alive(worker) {
		t.Error("a worker in its own session is still there")
	}
}

func TestLadderSparesTee(t *testing.T) {
	for _, filters := range []string{
		"2>&1 | tee log", "| tee log", "2>&1 | grep --line-buffered . | tee log", "> >(tee log) 2>&1",
		`| sh -c 'while read -r line; do echo "$line"; echo "$line" >>log; done'`, // known by no name
	} {
		t.Run(filters, func(t *testing.T) {
			term := open(t)
			term.run("gpurun ./train " + filters)
			term.expect("training")
			term.awaitRaw()
			term.stop()
			term.pid("save")
			term.Open("save")
			term.expect(`<\d+>\$ `)
			term.awaitFile("log", "checkpoint saved\n")
			term.awaitEnd("1", "cancelled")
		})
	}
}

func TestCtrlCStopsTheCaller(t *testing.T) {
	const loop = "for i in 1 2; do gpurun ./train; touch went-on; done"
	for name, command := range map[string]string{
		"loop":           loop,
		"loop with keys": strings.Replace(loop, "gpurun", "gpurun --tty always", 1),
		"loop with tee":  strings.Replace(loop, "./train", "./train 2>&1 | tee log", 1),
		"bash script":    "bash -c '" + loop + "'",
		"script and tee": "bash -c '" + strings.Replace(loop, "./train", "./train 2>&1 | tee log", 1) + "'",
		"script in tee":  "bash -c '" + loop + "' 2>&1 | tee log",
	} {
		t.Run(name, func(t *testing.T) {
			term := open(t)
			term.Open("save")
			term.run(command)
			term.expect("training")
			if strings.Contains(command, "tee") || strings.Contains(command, "always") {
				term.awaitRaw()
			}
			term.stop()
			term.expect("checkpoint saved")
			if term.expect(`training|<\d+>\$ `) == "training" {
				t.Fatal("the loop went on")
			}
			term.equal("what the loop left", term.finish("find . -name went-on"), "")
		})
	}
}

func TestCtrlCStopsALoopWithTeeInOtherShells(t *testing.T) {
	for program, flags := range map[string]string{"zsh": "-f", "dash": "-i"} {
		t.Run(program, func(t *testing.T) {
			term := open(t, program)
			term.Open("save")
			term.run("PS1='inner: ' " + program + " " + flags)
			term.expect("inner: ")
			term.press("for i in 1 2; do gpurun ./train 2>&1 | tee log; done" + enter)
			term.expect("training")
			term.awaitRaw()
			term.stop()
			term.expect("checkpoint saved")
			if term.expect("training|inner: ") == "training" {
				t.Fatal("the loop went on")
			}
		})
	}
}

func TestLadderAtAPlainQuestion(t *testing.T) {
	term := open(t)
	term.run(`gpurun sh -c 'printf "name? "; read name; echo "hello $name"; read more'`)
	term.awaitRaw()
	term.press("you" + enter)
	term.expect("hello you")
	term.stop()
	term.prompt(130)
}

func TestCtrlBackslashReachesTheTask(t *testing.T) {
	term := open(t)
	term.run(`gpurun sh -c 'trap "echo quit; exit 3" QUIT; gate end & wait' </dev/null`)
	term.pid("end")
	term.press(ctrlBackslash)
	term.expect("quit")
	term.Open("end")
	term.prompt(3)
}

func TestKilledFrontStopsTheTaskGently(t *testing.T) {
	term := open(t)
	term.run("gpurun ./train")
	term.expect("training")
	term.kill(term.front("train"))
	term.pid("save")
	term.awaitJob("1", "stopping")
	term.Open("save")
	term.expect("checkpoint saved")
	term.awaitEnd("1", "cancelled")
}

func TestKilledFrontKillsAfterTheGrace(t *testing.T) {
	term := open(t)
	term.run("gpurun --grace 1s ./train")
	term.expect("training")
	term.kill(term.front("train"))
	term.expect("killing it")
	term.awaitEnd("1", "cancelled")
	if testbed.Alive(term.pid("train")) {
		t.Error("the task is still there")
	}
}
