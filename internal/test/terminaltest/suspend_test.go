package terminaltest

import (
	"testing"

	"golang.org/x/sys/unix"

	"gpurun/internal/test/testbed"
)

func TestCtrlZStopsTheWholeTree(t *testing.T) {
	for name, command := range map[string]string{
		"plain":     "gpurun ./tree",
		"with keys": "gpurun --tty always ./tree",
		"with tee":  "gpurun ./tree 2>&1 | tee log",
		"no tty":    "gpurun --tty never ./tree",
		"in script": "bash -c 'gpurun --tty always ./tree; true'",
	} {
		t.Run(name, func(t *testing.T) {
			term := open(t)
			term.write("tree", "#!/bin/sh\nsetsid gate worker &\ngate main\nwait\necho finished\n")
			term.run(command)
			tree := []int{term.pid("worker"), term.pid("main")}
			if name != "plain" && name != "no tty" {
				term.awaitRaw()
			}
			for _, resume := range []string{"fg", "bg"} {
				term.press(ctrlZ)
				term.expect("still holds its GPUs")
				term.prompt(148)
				term.awaitJob("1", "paused")
				for _, pid := range tree {
					term.awaitStopped(pid, true)
				}
				term.run(resume)
				term.awaitJob("1", "running")
				for _, pid := range tree {
					term.awaitStopped(pid, false)
				}
			}
			term.prompt(0)
			term.Open("worker")
			term.Open("main")
			term.expect("finished")
			term.awaitEnd("1", "succeeded")
		})
	}
}

func (term *terminal) suspendTraining() {
	term.t.Helper()
	term.run("gpurun ./train")
	term.pid("epoch")
	term.press(ctrlZ)
	term.prompt(148)
}

func TestCancelASuspendedJob(t *testing.T) {
	for _, command := range []string{"gpurun --cancel 1", "kill %1"} {
		t.Run(command, func(t *testing.T) {
			term := open(t)
			term.suspendTraining()
			front := term.front("train")
			term.Open("save")
			term.run(command)
			term.expect("checkpoint saved")
			term.awaitEnd("1", "cancelled")
			term.eventually("the front to end", func() bool { return !testbed.Alive(front) })
		})
	}
}

func TestSuspendedJobIsContinuedFromOutside(t *testing.T) {
	for name, resume := range map[string]func(*terminal){
		"--resume": func(term *terminal) { term.gpurun("--resume", "1") },
		"SIGCONT":  func(term *terminal) { term.signal(term.pid("train"), unix.SIGCONT) },
	} {
		t.Run(name, func(t *testing.T) {
			term := open(t)
			term.suspendTraining()
			resume(term)
			term.awaitJob("1", "running")
			term.Open("epoch")
			term.expect("trained")
			term.awaitEnd("1", "succeeded")
		})
	}
}

func TestResumeFromOutsideContinuesTee(t *testing.T) {
	term := open(t)
	term.run("gpurun sh -c 'gate go; seq 50000' | tee log")
	term.pid("go")
	term.awaitRaw()
	term.press(ctrlZ)
	term.prompt(148)
	term.gpurun("--resume", "1")
	term.Open("go")
	term.awaitEnd("1", "succeeded")
	term.awaitFile("log", numbers(50000))
}

func TestPauseFromOutsideLeavesTheShellWaiting(t *testing.T) {
	term := open(t)
	term.run("gpurun ./train")
	term.pid("epoch")
	term.gpurun("--pause", "1")
	term.awaitStopped(term.pid("train"), true)
	term.gpurun("--resume", "1")
	term.Open("epoch")
	term.prompt(0)
}

func TestCtrlZWhilePausedFromOutside(t *testing.T) {
	term := open(t)
	term.run("gpurun ./train")
	term.pid("epoch")
	term.gpurun("--pause", "1")
	term.press(ctrlZ)
	term.prompt(148)
	term.run("fg")
	term.gpurun("--resume", "1")
	term.Open("epoch")
	term.prompt(0)
}

func TestCtrlZWhileWaitingForLeftovers(t *testing.T) {
	term := open(t)
	term.run("gpurun --grace 10m sh -c 'setsid gate upload &'")
	term.expect("waiting for what it left running")
	term.press(ctrlZ)
	term.prompt(148)
	term.awaitStopped(term.pid("upload"), true)
	term.run("fg")
	term.Open("upload")
	term.prompt(0)
}
