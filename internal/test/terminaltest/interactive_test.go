package terminaltest

import (
	"strings"
	"testing"
)

const ladderWarning = "press Ctrl-C again"

func TestPythonREPL(t *testing.T) {
	term := open(t, "python3")
	term.run("PYTHON_BASIC_REPL=1 gpurun $PYTHON -q")
	term.expect(">>> ")
	term.press("import time; print(6*7, flush=True); time.sleep(600)" + enter)
	term.expect(`42\r`)
	for range 3 { // the first in the middle of a statement, the rest at the prompt
		term.eventually("Python to wait", func() bool { return term.taskSleeps("1") })
		term.press(ctrlC)
		term.expect(`(?s)KeyboardInterrupt.*>>> `)
	}
	term.press("exit(5)" + enter)
	term.prompt(5)
	term.neverShowed(ladderWarning)
}

func TestDebugger(t *testing.T) {
	term := open(t, "python3")
	term.write("bug.py", "loss = 6 * 7\nbreakpoint()\nprint('went on')\n")
	term.run("gpurun $PYTHON bug.py")
	term.expect(`\(Pdb\) `)
	for range 3 {
		term.eventually("pdb to wait", func() bool { return term.taskSleeps("1") })
		term.press(ctrlC)
		term.expect(`(?s)KeyboardInterrupt.*\(Pdb\) `)
	}
	term.press("p loss" + enter)
	term.expect(`(?s)42.*\(Pdb\) `)
	term.press("c" + enter)
	term.expect("went on")
	term.prompt(0)
	term.neverShowed(ladderWarning)
}

func TestShellWithJobControl(t *testing.T) {
	term := open(t)
	term.run("gpurun env PS1='inner $?: ' bash --norc")
	term.expect("inner 0: ")
	term.run("gate first")
	pid := term.pid("first")
	term.press(ctrlZ)
	term.expect(`(?s)Stopped.*inner 148: `)
	term.awaitJob("1", "running")
	term.run("fg")
	term.awaitStopped(pid, false)
	term.press(ctrlC)
	term.expect("inner 130: ")
	for range 3 {
		term.eventually("bash to wait", func() bool { return term.taskSleeps("1") })
		term.press(ctrlC)
		term.expect("inner 130: ")
	}
	term.run("exit 7")
	term.prompt(7)
	if all := term.since(0); strings.Contains(all, "no job control") || strings.Contains(all, ladderWarning) {
		t.Error("the inner shell did not have the terminal to itself")
	}
}

func TestVim(t *testing.T) {
	term := open(t, "vim")
	term.write("notes", "first line\n")
	term.run("gpurun vim -u NONE -i NONE -n -N notes")
	term.expect("first line")
	// While it is busy, vim takes Ctrl-C in silence, and throws away the keys that follow.
	waits := func() bool { return term.taskSleeps("1") }
	term.eventually("vim to wait", waits)
	term.awaitRaw()
	term.press(ctrlC)
	term.expect("to exit Vim")
	term.eventually("vim to wait again", waits)
	term.press(ctrlZ)
	term.prompt(148)
	term.awaitJob("1", "paused")
	term.run("fg")
	term.expect("first line")
	term.press("osecond line\x1b:wq" + enter)
	term.prompt(0)
	term.equal("the file", term.read("notes"), "first line\nsecond line\n")
}

func TestLess(t *testing.T) {
	term := open(t, "less")
	term.finish("seq -f 'row %g' 500 >rows")
	term.run("gpurun less -Pswaiting rows")
	term.expect(`(?s)row 29.*waiting`)
	term.eventually("less to wait", func() bool { return term.taskSleeps("1") })
	term.press(ctrlC)
	term.expect("waiting")
	term.press("G")
	term.expect("row 500")
	term.press("q")
	term.prompt(0)
	term.neverShowed(ladderWarning)
}

func TestPasswordIsNotEchoed(t *testing.T) {
	for name, redirection := range map[string]string{
		"plain": "", "stdin": "</dev/null", "all streams": "</dev/null >/dev/null 2>&1", "piped": "2>&1 | cat",
	} {
		t.Run(name, func(t *testing.T) {
			term := open(t, "python3")
			term.run(`gpurun $PYTHON -c 'import getpass; open("got", "w").write(getpass.getpass())' ` + redirection)
			term.expect("Password: ")
			term.press("hunter2" + enter)
			term.prompt(0)
			term.equal("the password", term.read("got"), "hunter2")
			term.neverShowed("hunter2")
		})
	}
}

func TestDevTTYBesideRedirectedInput(t *testing.T) {
	term := open(t)
	term.run(`echo piped | gpurun -q sh -c 'read a; printf "sure? " >/dev/tty; read b </dev/tty; echo "$a, $b"'`)
	term.expect(`sure\? `)
	term.awaitRaw()
	term.press("yes" + enter)
	term.prompt(0)
	term.shows(`^sure\? yes\npiped, yes$`)
}

func TestLinesCanBeEditedAndEnded(t *testing.T) {
	term := open(t)
	term.run("gpurun -q sh -c 'cat >got'")
	term.awaitRaw()
	term.press("onx\x7fe" + enter + "two" + enter + ctrlD)
	term.prompt(0)
	term.equal("the input", term.read("got"), "one\ntwo\n")
	term.shows("^two$")
}

func TestInputTypedBeforeTheTaskReads(t *testing.T) {
	term := open(t)
	term.run("gpurun -q sh -c 'gate read; cat >got'")
	term.pid("read")
	term.press("one" + enter + "two" + enter + ctrlD)
	term.expect("two")
	term.Open("read")
	term.prompt(0)
	term.equal("the input", term.read("got"), "one\ntwo\n")
}

func TestLongPasteArrivesWhole(t *testing.T) {
	term := open(t)
	text := strings.Repeat(strings.Repeat("x", 99)+"\n", 200)
	term.run("gpurun -q sh -c 'cat >got'")
	term.awaitRaw()
	term.press(strings.ReplaceAll(text, "\n", enter) + ctrlD)
	term.prompt(0)
	term.equal("the input", term.read("got"), text)
}

func TestSizeFollowsTheWindow(t *testing.T) {
	term := open(t)
	term.run(`gpurun -q sh -c 'trap "stty size" WINCH; test -t 0 -a -t 1 -a -t 2 && stty size; gate end & until wait; do :; done'`)
	term.expect("30 200")
	term.pid("end")
	term.resize(40, 100)
	term.expect("40 100")
	term.press(ctrlZ)
	term.prompt(148)
	term.resize(50, 120)
	term.run("fg")
	term.expect("50 120")
	term.Open("end")
	term.prompt(0)
}

func TestTaskGetsTheTerminalsModes(t *testing.T) {
	term := open(t)
	own := term.finish("stty erase ^H -ixon; stty -g")
	term.equal("the modes", term.finish("gpurun -q stty -g"), own)
}

func TestModesAreRestored(t *testing.T) {
	// Bash mends the modes after a job that a signal ended, so a script looks first.
	for name, end := range map[string]func(*terminal){
		"exit":         func(term *terminal) { term.Open("end") },
		"task killed":  func(term *terminal) { term.kill(term.pid("end")) },
		"cancel":       func(term *terminal) { term.gpurun("--cancel", "1") },
		"front killed": func(term *terminal) { term.kill(term.front("end")) },
		"keeper killed": func(term *terminal) {
			term.kill(term.parent(term.pid("end")))
		},
	} {
		t.Run(name, func(t *testing.T) {
			term := open(t)
			term.write("script", "gate before\ngpurun sh -c 'stty raw -echo; echo raw; exec gate end'\ngate after\n")
			term.run("sh script")
			term.pid("before")
			before := *term.modes()
			term.Open("before")
			term.awaitRaw()
			term.pid("end")
			end(term)
			term.pid("after")
			term.eventually("the modes to come back", func() bool { return *term.modes() == before })
		})
	}
}
