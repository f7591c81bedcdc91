package terminaltest

import (
	"regexp"
	"testing"
)

func TestBatchJobHasALogFromItsFirstLine(t *testing.T) {
	term := open(t)
	term.finish(`gpurun sh -c 'seq 30000; echo "gpurun: job 1 is not ours"; printf end'`)
	term.equal("the task's output", term.gpurun("-q", "--logs"), numbers(30000)+"gpurun: job 1 is not ours\nend")
	if log := term.gpurun("--logs", "1"); !regexp.MustCompile(`^gpurun: job 1 started.*\n1\n(?s:.*)\nend\ngpurun: job 1 succeeded.*\n$`).MatchString(log) {
		t.Errorf("the log begins %.80q and ends %q", log, log[max(len(log)-200, 0):])
	}
}

func TestLogIsWholeAcrossAHangUp(t *testing.T) {
	term := open(t)
	term.run("gpurun sh -c 'seq 100; gate first; seq 101 100000'")
	term.expect("99\r\n100\r\n")
	term.Open("first")
	term.expect("\n200\r\n")
	term.hangUp()
	term.awaitEnd("1", "succeeded")
	term.equal("the task's output", term.gpurun("-q", "--logs"), numbers(100000))
}

func TestLogOutlivesAKilledFront(t *testing.T) {
	term := open(t)
	term.run("gpurun ./train")
	term.expect("training")
	term.Open("save")
	term.kill(term.front("epoch"))
	term.awaitEnd("1", "cancelled")
	term.equal("the task's output", term.gpurun("-q", "--logs"), "training\nsaving\ncheckpoint saved\n")
}

func TestLongLogIsCutAndSaysSo(t *testing.T) {
	term := open(t)
	term.run(`gpurun sh -c 'yes $(printf %0999d 0) | head -n 13000; echo last' && echo over >over`)
	term.awaitFile("over", "over")
	log := term.gpurun("--logs")
	// Which of the two it says depends on how fast the output came.
	if len(log) > 8<<20 || !regexp.MustCompile("gpurun: warning: .* (were cut|could not be written) here").MatchString(log) {
		t.Errorf("the log has %d bytes, and begins %.80q", len(log), log)
	}
	term.equal("its end", term.gpurun("-q", "--logs", "--tail", "1"), "last\n")
}

func TestWhatIsTypedIsNotLogged(t *testing.T) {
	term := open(t)
	term.run(`gpurun bash -c 'read -p "name: " a; read -sp "password: " b; echo got ${#a} ${#b}'`)
	term.expect("name: ")
	term.awaitRaw()
	for _, key := range "alice" {
		term.press(string(key))
		term.expect(string(key))
	}
	term.press(" liddell" + enter)
	term.expect("password: ")
	term.press("hunter2" + enter)
	term.prompt(0)
	term.equal("the task's output", term.gpurun("-q", "--logs"), "name: \npassword: got 13 7\n")
}

func TestSessionIsNotLogged(t *testing.T) {
	term := open(t)
	term.write("file", "contents\n")
	term.run("gpurun env PS1='inner: ' bash --norc")
	term.expect("inner: ")
	term.run("cat file; echo $((6*7))")
	term.expect("42\r\ninner: ")
	term.press("exit" + enter)
	term.prompt(0)
	if log := term.gpurun("-q", "--logs"); regexp.MustCompile("file|contents|42").MatchString(log) {
		t.Errorf("the log has %q", log)
	}
}

func TestTaskRunsOnATerminalWithNoHome(t *testing.T) {
	term := open(t)
	term.equal("the screen", term.finish("HOME=/dev/null XDG_STATE_HOME=/dev/null gpurun -q echo ran"), "ran\n")
}
