package slurm

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"gpurun/internal/sys/proc"
	"gpurun/internal/test/testbed"
)

// A session is a command on a terminal of its own.
type session struct {
	t      *testing.T
	cmd    *exec.Cmd
	master *os.File

	mu     sync.Mutex
	screen string
}

func onTerminal(t *testing.T, cmd *exec.Cmd) *session {
	fd, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	must(t, err)
	must(t, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(fd, unix.TIOCGPTN)
	must(t, err)
	slave, err := os.OpenFile(fmt.Sprintf("/dev/pts/%d", number), os.O_RDWR|unix.O_NOCTTY, 0)
	must(t, err)
	defer slave.Close()
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr.Setctty = slave, slave, slave, true
	must(t, cmd.Start())
	s := &session{t: t, cmd: cmd, master: os.NewFile(uintptr(fd), "pty")}
	go func() {
		for buffer := make([]byte, 4096); ; {
			n, err := s.master.Read(buffer)
			if err != nil {
				return
			}
			s.mu.Lock()
			s.screen += string(buffer[:n])
			s.mu.Unlock()
		}
	}()
	t.Cleanup(func() {
		if s.master.Close(); t.Failed() {
			t.Logf("the screen:\n%s", s.shown())
		}
	})
	return s
}

func (s *session) shown() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.screen
}

func (s *session) await(text string) {
	s.t.Helper()
	testbed.Eventually(s.t, text, func() bool { return strings.Contains(s.shown(), text) })
}

func (s *session) press(keys string) {
	_, err := s.master.WriteString(keys)
	must(s.t, err)
}

func (s *session) end() syscall.WaitStatus {
	testbed.Eventually(s.t, "gpurun to exit", func() bool { return !testbed.Alive(s.cmd.Process.Pid) })
	_ = s.cmd.Wait() // the status is the answer
	return s.cmd.ProcessState.Sys().(syscall.WaitStatus)
}

func (c cluster) terminal(t *testing.T) {
	t.Run("a script reads lines and has the ladder", func(t *testing.T) {
		t.Parallel()
		s := onTerminal(t, c.bed(t).Command("gpurun", "--slurm", "-c",
			`trap 'echo sa""ved; exit 0' TERM; printf 'name? '; read name; echo "hello $name"; while :; do sleep 0.1; done`))
		s.await("name? ")
		s.press("ada\r")
		s.await("hello ada")
		s.press("\x03")
		s.await("press Ctrl-C again")
		s.press("\x03")
		s.await("saved")
		if status := s.end(); status.Signal() != syscall.SIGINT {
			t.Errorf("status %#x, want death by SIGINT", status)
		}
	})
	t.Run("a shell has a terminal and its own Ctrl-C", func(t *testing.T) {
		t.Parallel()
		s := onTerminal(t, c.bed(t).Command("gpurun", "--slurm", "sh"))
		s.await("# ")
		s.press("sh -c 'test -t 0 && echo on a t\"\"ty; exec gate never'\r")
		s.await("on a tty")
		s.press("\x03")
		testbed.Eventually(t, "a second prompt", func() bool { return strings.Count(s.shown(), "# ") > 1 })
		s.press("exit 6\r")
		if status := s.end(); status.ExitStatus() != 6 {
			t.Errorf("status %#x, want exit code 6", status)
		}
	})
	t.Run("a task with a terminal is asked to stop", func(t *testing.T) {
		t.Parallel()
		bed := c.bed(t)
		s := onTerminal(t, bed.Command("gpurun", "--slurm", "--tty", "always", "-c",
			`trap 'echo saved; exit 0' TERM; echo ready; while :; do sleep 0.1; done`))
		s.await("ready")
		expect(t, bed.Command("gpurun", "--cancel", "1"), 0, "job 1")
		s.await("saved")
		if status := s.end(); status.ExitStatus() != 143 {
			t.Errorf("status %#x, want exit code 143", status)
		}
	})
	t.Run("Slurm's programs are no part of the task", func(t *testing.T) {
		t.Parallel()
		bed := c.bed(t)
		// A slow scancel, which is still at work when the task has ended.
		must(t, os.WriteFile(bed.Path("scancel"), []byte("#!/bin/sh\nmkdir called || exit 0; gate hold; sleep 3\n"), 0o644))
		s := onTerminal(t, bed.Command("sh", "-c",
			`install -D scancel bin/scancel && PATH=$PWD/bin:$PATH exec gpurun --slurm -c 'echo ready; gate hold'`))
		s.await("ready")
		testbed.Eventually(t, "scancel", func() bool {
			must(t, proc.Child(s.cmd.Process.Pid).Signal(syscall.SIGUSR1))
			_, err := os.Stat(bed.Path("called"))
			return err == nil
		})
		bed.Open("hold")
		s.await("succeeded")
		if strings.Contains(s.shown(), "left running") {
			t.Error("the keeper took its own scancel for something that the task had left")
		}
	})
	t.Run("a job outlives its terminal", func(t *testing.T) {
		t.Parallel()
		bed := c.bed(t)
		s := onTerminal(t, bed.Command("gpurun", "--slurm", "-c", "echo ready; gate hold; echo afterwards"))
		s.await("ready")
		s.master.Close()
		s.end()
		bed.Open("hold")
		expect(t, bed.Command("gpurun", "--wait", "1"), 0, "")
		expect(t, bed.Command("gpurun", "--logs", "1"), 0, "afterwards")
	})
}
