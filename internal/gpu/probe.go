package gpu

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/sys/proc"
)

// Probe samples the driver through a child process that it keeps between
// samples, so that the driver is initialised once. The zero value is ready.
// It is not for concurrent use, except that Close may interrupt Sample.
//
// The child stays in the caller's process group. It does no harm if the caller
// reaps it with wait4(-1).
type Probe struct {
	KnowsLinks bool // the caller can do without, which spares a run of nvidia-smi

	child atomic.Pointer[child]
}

// Sample reads every card, and gives up after limit.
func (p *Probe) Sample(limit time.Duration) (Sample, error) {
	c := p.child.Load()
	if c == nil {
		var err error
		c, err = startChild()
		if err != nil {
			return Sample{}, fmt.Errorf("cannot ask the NVIDIA driver: %w", err)
		}
		p.child.Store(c)
	}
	request := withLinks
	if p.KnowsLinks {
		request = withoutLinks
	}
	sample, err := c.ask(request, limit)
	if err != nil {
		p.Close()
	}
	return sample, err
}

// Close kills the child without waiting for it, because a process stuck inside
// the driver may never die. A later Sample starts another.
func (p *Probe) Close() {
	if c := p.child.Swap(nil); c != nil {
		c.socket.Close()
		c.output.Close()
		_ = c.process.Signal(unix.SIGKILL) // fails only if it has ended already
	}
}

type child struct {
	process proc.Process
	socket  *os.File
	replies *bufio.Reader
	output  *os.File              // its stdout and stderr, read only after its death
	ended   chan *os.ProcessState // yields nil if someone else reaped it
}

func startChild() (*child, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	stdin := os.NewFile(uintptr(pair[1]), "probe stdin")
	defer stdin.Close()

	// The pipe does not block, so a talkative driver loses words instead of hanging.
	var pipe [2]int
	if err := errors.Join(unix.SetNonblock(pair[0], true), unix.Pipe2(pipe[:], unix.O_CLOEXEC|unix.O_NONBLOCK)); err != nil {
		unix.Close(pair[0])
		return nil, err
	}
	stdout := os.NewFile(uintptr(pipe[1]), "probe stdout")
	defer stdout.Close()

	c := &child{
		socket: os.NewFile(uintptr(pair[0]), "probe socket"),
		output: os.NewFile(uintptr(pipe[0]), "probe output"),
		ended:  make(chan *os.ProcessState, 1),
	}
	c.replies = bufio.NewReader(c.socket)
	process, err := os.StartProcess("/proc/self/exe", []string{probeName}, &os.ProcAttr{
		Env:   slices.DeleteFunc(os.Environ(), withheld),
		Files: []*os.File{stdin, stdout, stdout},
	})
	if err != nil {
		c.socket.Close()
		c.output.Close()
		return nil, err
	}
	c.process = proc.Child(process.Pid)
	go func() {
		state, _ := process.Wait()
		c.ended <- state
	}()
	return c, nil
}

// withheld picks the variables that would make the probe pass for part of a job,
// or make the loader bind NVML's functions before their library is open.
func withheld(variable string) bool {
	return strings.HasPrefix(variable, "GPURUN_JOB_") || strings.HasPrefix(variable, "LD_BIND_NOW=")
}

func (c *child) ask(request byte, limit time.Duration) (Sample, error) {
	deadline := time.Now().Add(limit)
	var line, part []byte
	_, err := c.socket.Write([]byte{request})
	for again := err == nil; again; {
		_ = c.socket.SetReadDeadline(deadline) // if it is closed, the read says so
		part, err = c.replies.ReadBytes('\n')
		line = append(line, part...)
		// Waking long after the deadline means that this process was stopped,
		// as by Ctrl-Z, which is not the driver's fault.
		again = errors.Is(err, os.ErrDeadlineExceeded) && time.Since(deadline) >= time.Second
		if again {
			deadline = time.Now().Add(max(limit, 0))
		}
	}
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return Sample{}, fmt.Errorf("the NVIDIA driver did not answer within %v; see whether nvidia-smi hangs too", limit)
	case errors.Is(err, os.ErrClosed):
		return Sample{}, errors.New("the GPU probe was closed before it answered")
	case err != nil:
		return Sample{}, fmt.Errorf("the NVIDIA driver crashed when asked%s; see whether nvidia-smi works",
			c.causeOfDeath(deadline))
	}
	var r reply
	if err := json.Unmarshal(line, &r); err != nil {
		return Sample{}, fmt.Errorf("cannot read the NVIDIA driver's answer: %w", err)
	}
	return r.Sample, r.err()
}

// causeOfDeath gives the exit status and first words of a child that has
// closed its socket, as far as they can be had at once.
func (c *child) causeOfDeath(deadline time.Time) string {
	patience := min(time.Until(deadline), time.Second)
	var cause string
	select {
	case state := <-c.ended:
		if state != nil {
			cause = " (" + state.String() + ")"
		}
	case <-time.After(patience):
	}
	words := make([]byte, 512)
	_ = c.output.SetReadDeadline(time.Now().Add(patience))
	if n, _ := c.output.Read(words); n > 0 {
		cause += ": " + firstLine(string(words[:n]))
	}
	return cause
}

func firstLine(text string) string {
	line, _, _ := strings.Cut(strings.TrimSpace(text), "\n")
	return strings.TrimSpace(line)
}
