package hosts

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"

	"gpurun/internal/sys/proc"
	"gpurun/internal/text/display"
)

const (
	notFound       = 127
	maxAnswerBytes = 32 << 20
)

var errSlow = errors.New("no answer in time")

// These override what a config for logging in would do besides. ControlMaster=no
// still uses a connection that the user has open, as after a second factor.
var sshOptions = []string{
	"-T", "-a", "-x", "-o", "BatchMode=yes", "-o", "ClearAllForwardings=yes", "-o", "ControlMaster=no",
	"-o", "RemoteCommand=none", "-o", "PermitLocalCommand=no",
}

// A shell is sh on another machine, whatever the login shell there. It ends when
// its input does, so at the latest with this process. After an error it is gone.
type shell struct {
	ssh        *exec.Cmd
	process    proc.Process
	input      io.Writer
	output     *os.File
	complaints tail
}

func connect(name string, deadline time.Time) (*shell, error) {
	s := &shell{ssh: exec.Command("ssh", append(sshOptions[:len(sshOptions):len(sshOptions)], "--", name, "sh")...)}
	// BatchMode does not reach a jump host's ssh. With no terminal and no askpass, that cannot prompt either.
	s.ssh.Env = append(os.Environ(), "SSH_ASKPASS_REQUIRE=never")
	s.ssh.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGTERM}
	output, theirs, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	s.output, s.ssh.Stdout, s.ssh.Stderr, s.ssh.WaitDelay = output, theirs, &s.complaints, 200*time.Millisecond
	s.input, err = s.ssh.StdinPipe()
	if err == nil {
		err = s.ssh.Start()
	}
	if err != nil {
		output.Close()
		return nil, fmt.Errorf("cannot run ssh: %w", err)
	}
	s.process = proc.Child(s.ssh.Process.Pid)
	theirs.Close()
	// ssh reads no profile, which is what adds these. What the login has printed is dropped here too.
	_, _, err = s.run(`PATH="$PATH:$HOME/.local/bin:$HOME/bin:$HOME/go/bin"`, deadline)
	return s, err
}

func (s *shell) gpurun(args []string, deadline time.Time) (output []byte, code int, err error) {
	line := "gpurun --json"
	for _, arg := range args {
		line += " " + display.Quote(arg)
	}
	return s.run(line+" </dev/null 2>&1", deadline)
}

func (s *shell) run(line string, deadline time.Time) (output []byte, code int, err error) {
	end := rand.Text()
	_ = s.output.SetReadDeadline(deadline)                        // a pipe can
	_, _ = fmt.Fprintf(s.input, "%s; echo \"%s$?\"\n", line, end) // if ssh has gone, the reading tells why
	limited := &io.LimitedReader{R: s.output, N: maxAnswerBytes}
	for lines := bufio.NewReader(limited); err == nil; {
		var text []byte
		text, err = lines.ReadBytes('\n')
		text, status, ended := bytes.Cut(text, []byte(end))
		output = append(output, text...)
		if code, garbled := strconv.Atoi(string(bytes.TrimSpace(status))); ended && garbled == nil && err == nil {
			return output, code, nil
		}
	}
	if limited.N > 0 && errors.Is(err, io.EOF) {
		time.AfterFunc(time.Second, func() { _ = s.process.Signal(syscall.SIGKILL) }) // until then it may say why
	} else {
		_ = s.process.SignalGroup(syscall.SIGKILL) // with its ProxyCommand
	}
	_ = s.ssh.Wait()
	s.output.Close()
	switch {
	case limited.N <= 0:
		return nil, 0, fmt.Errorf("it sent over %d MiB, which is no report", maxAnswerBytes>>20)
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, 0, errSlow
	}
	return nil, 0, fmt.Errorf("cannot reach it: %s", lastLine(append(append(output, '\n'), s.complaints...)))
}

// tail keeps the end of what is written to it.
type tail []byte

func (t *tail) Write(data []byte) (int, error) {
	*t = append(*t, data...)
	*t = (*t)[max(len(*t)-4096, 0):]
	return len(data), nil
}

func lastLine(output []byte) string {
	text := strings.TrimSpace(string(output))
	if text == "" {
		return "nothing was said"
	}
	text = text[strings.LastIndexByte(text, '\n')+1:]
	text = strings.TrimPrefix(strings.TrimPrefix(text, "gpurun: "), "ssh: ")
	return display.Text(display.Clip(text, 300))
}
