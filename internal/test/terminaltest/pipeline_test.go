package terminaltest

import (
	"fmt"
	"strings"
	"testing"
)

func numbers(n int) string {
	var text strings.Builder
	for i := range n {
		fmt.Fprintln(&text, i+1)
	}
	return text.String()
}

func TestBackgroundJobLeavesTheKeysAlone(t *testing.T) {
	term := open(t)
	term.finish("stty tostop")
	term.run(`gpurun sh -c 'stty -echo; echo asking; read answer; echo "got $answer"' &`)
	term.expect("asking")
	term.run("echo $((6*7)); jobs")
	term.expect(`(?s)42.*Running`)
	term.prompt(0)
	term.run("fg")
	term.awaitRaw()
	term.press("this" + enter)
	term.expect("got this")
	term.prompt(0)
}

func TestBackgroundOutputIsNotGarbled(t *testing.T) {
	term := open(t)
	term.run("gpurun -q sh -c 'gate print; echo; seq 3; echo end' &")
	term.prompt(0)
	term.Open("print")
	term.expect("end")
	term.shows("^1\n2\n3\nend")
}

func TestPipeIntoLess(t *testing.T) {
	term := open(t, "less")
	term.run(`gpurun -q sh -c 'seq -f "row %g" 500; gate end' | less -Pswaiting`)
	term.expect(`(?s)row 29.*waiting`)
	term.pid("end")
	for _, row := range []string{"row 58", "row 87", "row 116"} {
		term.press(" ")
		term.expect(row)
	}
	term.Open("end")
	term.awaitEnd("1", "succeeded")
	term.press("q")
	term.prompt(0)
}

func TestPipeIntoHead(t *testing.T) {
	for _, rest := range []string{"| head -2", "2>&1 | head -2", "| cat | head -2"} {
		t.Run(rest, func(t *testing.T) {
			term := open(t)
			term.equal("the screen", term.finish("gpurun -q yes "+rest+"; echo ${PIPESTATUS[0]}"), "y\ny\n141\n")
		})
	}
}

func TestTypeAheadGoesToTheShell(t *testing.T) {
	term := open(t)
	term.run("gpurun ./train")
	term.expect("training")
	term.press("echo $((6*7))" + enter)
	term.expect(`6\*7`)
	term.Open("epoch")
	term.prompt(0)
	term.expect(`42\r`)
}

func TestTypeAheadAfterAnAnswer(t *testing.T) {
	term := open(t)
	term.run(`gpurun sh -c 'read answer; echo "got $answer"; gate end'`)
	term.awaitRaw()
	term.press("yes" + enter + "echo $((6*7))" + enter)
	term.expect("got yes")
	term.pid("end")
	term.Open("end")
	term.prompt(0)
	term.expect(`42\r`)
}

func TestPipedOutputBesideTerminalErrors(t *testing.T) {
	term := open(t)
	term.run(`gpurun -q sh -c 'gate go; seq 3; gate next; seq 4 6 >&2' | tee log`)
	term.awaitRaw()
	term.Open("go")
	term.expect(`3\r?\n`)
	term.Open("next")
	term.prompt(0)
	term.equal("the screen", term.screen(), numbers(6)+"<0>$ ")
	term.equal("the pipe", term.read("log"), numbers(3))
}

func TestOutputIsCompleteAndInOrder(t *testing.T) {
	term := open(t)
	term.equal("a long output", term.finish("gpurun -q seq 100000"), numbers(100000))
	term.equal("both streams", term.finish(`gpurun -q sh -c 'for i in $(seq 1 2 500); do echo $i; echo $((i+1)) >&2; done'`),
		numbers(500))
	term.equal("quick tasks", term.finish("for i in {1..20}; do gpurun -q echo $i; done"), numbers(20))
	term.finish("gpurun printf unfinished")
	term.shows(`\Agpurun: job 23 started.*\nunfinished\ngpurun: job 23 succeeded`)
}

func TestBytesReachTheTerminalUnchanged(t *testing.T) {
	term := open(t)
	for _, command := range []string{
		`printf 'a\r\nb\rc\td\n\n\033[1mé'`,
		`seq 30000`,
	} {
		term.finish(command)
		want := term.since(term.command)
		term.finish("gpurun -q " + command)
		term.equal(command, term.since(term.command), want)
	}
}

func TestBulkOutputLeavesTheModesAsTheyWere(t *testing.T) {
	term := open(t)
	before := term.finish("stty -g")
	term.finish("gpurun seq 100000")
	term.equal("the modes", term.finish("stty -g"), before)
}

func TestBulkErrorsDoNotGarbleAPipe(t *testing.T) {
	term := open(t)
	term.finish(`gpurun -q sh -c 'seq 50000 >&2 & seq 50000; wait' | cat`)
	if output := term.since(term.command); strings.Count(output, "\n") != 100000 || strings.Count(output, "\r\n") != 100000 {
		t.Error("some lines are missing, or have no carriage return")
	}
}

func TestLogOnATerminal(t *testing.T) {
	term := open(t)
	term.equal("the screen", term.finish(`gpurun -q --log log sh -c 'test -t 1 && seq 20000; echo 20001 >&2'`), numbers(20001))
	term.equal("the log", term.read("log"), numbers(20001))

	term.equal("the screen", term.finish(`gpurun -q --log both sh -c 'echo out; echo error >&2' >out`), "error\n")
	term.equal("standard output", term.read("out"), "out\n")
	if log := term.read("both"); log != "out\nerror\n" && log != "error\nout\n" {
		t.Errorf("the log holds %q", log)
	}
}

func TestJobsSideBySideLeaveTheModesAsTheyWere(t *testing.T) {
	term := open(t)
	before := term.finish("stty -g")
	term.run(`echo a b c | xargs -n1 -P3 gpurun -q -n0 gate 2>&1 | tee log`)
	for _, gate := range []string{"a", "b", "c"} {
		term.pid(gate)
	}
	term.awaitRaw()
	for _, gate := range []string{"a", "b", "c"} {
		term.Open(gate)
	}
	term.prompt(0)
	term.equal("the modes", term.finish("stty -g"), before)
}
