package container

import (
	"bytes"
	"context"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"gpurun/internal/data/state"
	"gpurun/internal/sys/proc"
	"gpurun/internal/task/stop"
)

// A container is one of a job's. Only its Set's own goroutine touches it.
type container struct {
	inspection // the latest
	engine     engine
	first      proc.Process // its process 1, if that can be seen from here
	waiter     *waiter

	running  bool
	outlived bool      // it ran when the command had ended
	ended    time.Time // by the engine's word, or else when we saw it
	code     int       // or unknown
	asked    bool
	request  *stop.Request // if it has been asked, and its processes can be seen
	removed  bool
}

const unknown = -1

func (c *container) String() string { return "container " + c.ID[:12] }

// update takes what the engine says of it.
func (c *container) update(i inspection) {
	c.inspection, c.running = i, i.runs()
	if p, visible := firstProcess(i); visible && c.running {
		c.first = p
	}
	if i.hasExited() {
		c.code = i.State.ExitCode
		if when, err := time.Parse(time.RFC3339Nano, i.State.FinishedAt); err == nil {
			c.ended = when
		}
	}
}

// miss is for one that the engine has removed, or that has an engine which does not answer.
func (c *container) miss(answered bool) {
	c.running = proc.Alive(c.first.PID, c.first.Start) || !answered && c.waiter.waits()
	if !c.running && c.code == unknown {
		c.code = c.waiter.code()
	}
}

// hasGone reports whether it is known to have ended since the engine was last asked.
func (c *container) hasGone() bool {
	return c.first.PID != 0 && !proc.Alive(c.first.PID, c.first.Start) && !c.State.Restarting
}

// A waiter is the engine's own `wait`. It gets the exit code of a container that is removed as it ends.
// It also has the job's lease and tag, so the claim lasts as long as the container if gpurun is killed.
type waiter struct {
	started string // which start of the container it is for
	done    chan struct{}
	output  bytes.Buffer
}

func (c *container) startWaiter(ctx context.Context, tag string, lease *os.File, ended func()) {
	w := &waiter{started: c.State.StartedAt, done: make(chan struct{})}
	cmd := c.engine.command(ctx, "wait", c.ID)
	cmd.Env, cmd.Stdout = append(cmd.Env, state.TagVariable+"="+tag, waiterVariable+"="+c.ID), &w.output
	cmd.ExtraFiles = []*os.File{lease}
	c.waiter = w
	go func() {
		if cmd.Run() != nil {
			w.output.Reset()
		}
		close(w.done)
		ended()
	}()
}

func (w *waiter) waits() bool {
	if w == nil {
		return false
	}
	select {
	case <-w.done:
		return false
	default:
		return true
	}
}

func (w *waiter) code() int {
	if w == nil {
		return unknown
	}
	select {
	case <-w.done:
	case <-time.After(10 * time.Second):
		return unknown
	}
	code, err := strconv.Atoi(strings.TrimSpace(w.output.String()))
	if err != nil || code < 0 {
		return unknown
	}
	return code
}

func (c *container) order(verb string, options ...string) error {
	_, err := c.engine.call(append(append([]string{verb}, options...), c.ID)...)
	return err
}

// signalAll is for what the engine cannot do, as a rootless one cannot pause under cgroups of version 1.
func (c *container) signalAll(sig syscall.Signal) (done bool) {
	all := family(c.first)
	done = len(all) > 0
	for _, p := range all {
		done = p.Signal(sig) == nil && done
	}
	return done
}

func (c *container) freeze() error {
	if c.State.Paused {
		return nil
	}
	err := c.order("pause")
	c.State.Paused = err == nil
	if err != nil && !c.signalAll(syscall.SIGSTOP) {
		return err
	}
	return nil
}

func (c *container) thaw() error {
	if c.first.Stopped() {
		c.signalAll(syscall.SIGCONT)
	}
	if !c.State.Paused {
		return nil
	}
	err := c.order("unpause")
	c.State.Paused = err != nil
	return err
}

func (c *container) kill() error {
	if err := c.order("kill"); err != nil && !c.signalAll(syscall.SIGKILL) {
		return err
	}
	return nil
}
