package testbed

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/sys/proc"
)

// started is a command that a script has started. Its output goes to files,
// so that a process it leaves behind cannot keep the script waiting.
type started struct {
	script *script
	cmd    *exec.Cmd
	output string // the path of its .out and .err files
	done   chan struct{}
}

type runFlags struct{ uid, umask, stdin string }

// flags takes the flags off args, which must leave two words or more.
func (s *script) flags(args []string) (runFlags, []string) {
	var f runFlags
	for ; len(args) > 1 && strings.HasPrefix(args[0], "-"); args = args[2:] {
		value := map[string]*string{"-as": &f.uid, "-umask": &f.umask, "-stdin": &f.stdin}[args[0]]
		if value == nil {
			s.Fatalf("unknown flag %s", args[0])
		}
		*value = args[1]
	}
	if len(args) < 2 {
		s.Fatalf("no command to run")
	}
	return f, args
}

func (s *script) launch(f runFlags, output string, argv []string) *started {
	if f.umask != "" {
		argv = append([]string{"/bin/sh", "-c", `umask "$0" && exec "$@"`, f.umask}, argv...)
	}
	cmd := command(s.ts.MkAbs("."), s.environ(), argv[0], argv[1:]...)
	if f.uid == "user" {
		f.uid = ""
		if os.Geteuid() == 0 {
			f.uid = "1001"
		}
	}
	if f.uid != "" {
		uid, err := strconv.Atoi(f.uid)
		check(s, err)
		s.bed.As(uid, cmd)
	}
	if f.stdin != "" {
		stdin, err := os.Open(s.ts.MkAbs(f.stdin))
		check(s, err)
		defer stdin.Close()
		cmd.Stdin = stdin
	}
	stdout, stderr := s.create(output+".out"), s.create(output+".err")
	defer stdout.Close()
	defer stderr.Close()
	cmd.Stdout, cmd.Stderr = stdout, stderr
	check(s, s.disk.inside(cmd.Start))
	child := proc.Child(cmd.Process.Pid)

	c := &started{script: s, cmd: cmd, output: output, done: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // status reads the outcome
		close(c.done)
	}()
	s.Cleanup(func() { _ = child.Signal(unix.SIGKILL) }) // even if it has dropped its environment
	return c
}

// create makes a new file, because an earlier command may still write to the old one.
func (s *script) create(path string) *os.File {
	_ = os.Remove(path)
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666)
	check(s, err)
	check(s, file.Chmod(0o666)) // another uid may reopen it as /dev/stderr
	return file
}

// status waits for the command, and gives its exit code or the name of the signal that killed it.
func (c *started) status() string {
	select {
	case <-c.done:
	case <-time.After(Patience):
		return fmt.Sprintf("still running after %v", Patience)
	}
	if stdout, stderr := c.printed(); traceback.MatchString(stdout + stderr) {
		c.script.Fatalf("%s crashed:\n%s%s", c.cmd.Args[0], stdout, stderr)
	}
	status := c.cmd.ProcessState.Sys().(syscall.WaitStatus)
	if status.Signaled() {
		return unix.SignalName(status.Signal())
	}
	return strconv.Itoa(status.ExitStatus())
}

// traceback is what Go prints with a panic or a fatal error, whose exit code a
// script could take for a refusal.
var traceback = regexp.MustCompile(`(?m)^goroutine \d+ .*\]:\r?$`)

// checkLogs finds the crashes of processes that the script never waited for.
func (s *script) checkLogs() {
	_ = filepath.WalkDir(s.bed.Dir, func(path string, entry os.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() && slices.Contains([]string{".log", ".out", ".err"}, filepath.Ext(path)) {
			if text, _ := os.ReadFile(path); traceback.Match(text) {
				s.Errorf("%s shows a crash:\n%s", path, text)
			}
		}
		return nil
	})
}

func (c *started) printed() (stdout, stderr string) {
	out, _ := os.ReadFile(c.output + ".out")
	errs, _ := os.ReadFile(c.output + ".err")
	return string(out), string(errs)
}

// show makes the command's output the subject of stdout and stderr.
func (s *script) show(c *started) {
	stdout, stderr := c.printed()
	_, _ = io.WriteString(s.ts.Stdout(), stdout)
	_, _ = io.WriteString(s.ts.Stderr(), stderr)
}

func (s *script) expect(c *started, want string) {
	got := c.status()
	s.show(c)
	if got != want && (want != "any" || strings.HasPrefix(got, "still")) {
		s.Fatalf("status: got %s, want %s", got, want)
	}
}

func (s *script) foreground(f runFlags, argv []string) *started {
	return s.launch(f, s.bed.Path(".foreground"), argv)
}

func (s *script) run(args []string) {
	f, args := s.flags(args)
	s.expect(s.foreground(f, args[1:]), args[0])
}

func (s *script) start(args []string) {
	f, args := s.flags(args)
	name := args[0]
	if s.background[name] != nil {
		s.Fatalf("%s has been started and not finished", name)
	}
	c := s.launch(f, s.bed.Path(name), args[1:])
	s.background[name] = c
	s.ts.Setenv(name+"_pid", strconv.Itoa(c.cmd.Process.Pid))
	s.Cleanup(func() {
		if stdout, stderr := c.printed(); s.background[name] == c && stdout+stderr != "" {
			s.ts.Logf("[%s, not finished]\n%s%s", name, stdout, stderr)
		}
	})
}

func (s *script) finish(args []string) {
	c := s.background[args[0]]
	if c == nil {
		s.Fatalf("nothing was started as %s", args[0])
	}
	delete(s.background, args[0])
	s.expect(c, args[1])
}

// pid resolves the name of a started command, or a file that holds a pid or soon will.
func (s *script) pid(target string) (pid int) {
	if c := s.background[target]; c != nil {
		return c.cmd.Process.Pid
	}
	Eventually(s, "a pid in "+filepath.Base(target), func() bool {
		text, _ := os.ReadFile(s.ts.MkAbs(target))
		pid, _ = strconv.Atoi(strings.TrimSpace(string(text)))
		return pid > 1
	})
	return pid
}

func (s *script) signal(args []string) {
	group := args[0] == "-group" && len(args) == 3
	if group {
		args = args[1:]
	}
	number := unix.SignalNum("SIG" + strings.TrimPrefix(args[0], "SIG"))
	if number == 0 {
		s.Fatalf("unknown signal %s", args[0])
	}
	p := s.bed.Process(s.pid(args[1]))
	switch {
	case !group:
		check(s, p.Signal(number))
	case p.Group == unix.Getpgrp():
		s.Fatalf("pid %d is in the test's own process group; use start, not exec", p.PID)
	default:
		check(s, p.SignalGroup(number))
	}
}

func (s *script) alive(negated bool, args []string) {
	if pid := s.pid(args[0]); Alive(pid) == negated {
		s.Fatalf("pid %d: alive is %v", pid, negated)
	}
}
