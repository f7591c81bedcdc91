package terminaltest

import (
	"strings"
	"testing"
	"unicode/utf8"
)

const hasTerminal = `if (: </dev/tty) 2>/dev/null; then echo tty; else echo none; fi`

func TestTTYNever(t *testing.T) {
	term := open(t)
	term.equal("/dev/tty", term.finish("gpurun -q --tty never -c '"+hasTerminal+"'"), "none\n")
	term.equal("the streams", term.finish("gpurun -q --tty never tty"), term.slave+"\n")
	term.Open("save")
	term.run("gpurun --tty never ./train")
	term.expect("training")
	term.stop()
	term.prompt(130)
	term.shows("^checkpoint saved$")
}

func TestTTYAlwaysServesATaskThatOnlySelects(t *testing.T) {
	term := open(t, "python3")
	term.run(`gpurun --tty always $PYTHON -c 'import select; select.select([0], [], []); print(input().upper())'`)
	term.awaitRaw()
	term.press("hello" + enter)
	term.expect("HELLO")
	term.prompt(0)
}

func TestTTYAlwaysKeepsCtrlCFromTheCaller(t *testing.T) {
	term := open(t)
	term.write("script", "gpurun --tty always ./train\necho went on\n")
	term.run("sh script")
	term.expect("training")
	term.awaitRaw()
	term.press(ctrlC)
	term.expect(ladderWarning)
	term.Open("epoch")
	term.expect("went on")
	term.prompt(0)
}

func TestWithoutATerminal(t *testing.T) {
	term := open(t)
	for tty, want := range map[string]string{"auto": "none\n", "never": "none\n", "always": "tty\n"} {
		term.equal("--tty "+tty, term.gpurun("--tty", tty, "-c", hasTerminal), want)
	}
	for _, input := range []string{"", "no newline", numbers(5000)} {
		cmd := term.Command("gpurun", "--tty", "always", "-c", "test -t 0 -a -t 1 -a -t 2 && cat")
		cmd.Stdin = strings.NewReader(input)
		out, err := cmd.Output()
		term.check(err)
		term.equal("what passed through", string(out), input)
	}
}

func TestNestedJob(t *testing.T) {
	term := open(t)
	term.run(`gpurun gpurun sh -c 'stty size; read name; echo "hello $name"; exec ./train'`)
	term.expect("30 200")
	term.awaitRaw()
	term.press("you" + enter)
	term.expect("hello you")
	term.pid("epoch")
	term.press(ctrlZ)
	term.prompt(148)
	term.awaitStopped(term.pid("train"), true)
	term.run("fg")
	term.awaitJob("1", "running")
	term.awaitJob("2", "running")
	term.Open("save")
	term.stop()
	term.expect("checkpoint saved")
	term.prompt(130)
}

func TestNestedJobInAShell(t *testing.T) {
	term := open(t)
	term.Open("save")
	term.run("gpurun env PS1='inner $?: ' bash --norc")
	term.expect("inner 0: ")
	term.run("gpurun ./train")
	term.expect("training")
	term.stop()
	term.expect(`(?s)checkpoint saved.*inner 130: `)
	term.awaitJob("1", "running")
	term.run("exit 0")
	term.prompt(0)
}

func TestStatusColour(t *testing.T) {
	term := open(t)
	term.occupy()
	for command, want := range map[string]bool{
		"gpurun --status": true, "NO_COLOR= gpurun --status": true,
		"NO_COLOR=1 gpurun --status": false, "TERM=dumb gpurun --status": false, "gpurun --status | cat": false,
		"gpurun --status --json": false,
	} {
		term.finish(command)
		if got := strings.Contains(term.since(term.command), "\x1b["); got != want {
			t.Errorf("%s: colour is %v", command, got)
		}
	}
}

func TestStatusFitsTheWidth(t *testing.T) {
	term := open(t)
	term.gpurun("-d", "gate", "holder", "0", strings.Repeat("long ", 60))
	term.gpurun("-d", "echo", strings.Repeat("long ", 60))
	term.pid("holder")
	for _, width := range []int{120, 80, 60} {
		term.resize(30, uint16(width))
		for line := range strings.SplitSeq(term.finish("gpurun --status"), "\n") {
			if utf8.RuneCountInString(line) > width {
				t.Errorf("wider than %d: %s", width, line)
			}
		}
		term.shows("gate hol")
	}
}
