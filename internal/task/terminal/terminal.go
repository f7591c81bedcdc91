// Package terminal is how a keeper meets its user: its signals, its own lines, and
// a terminal for the task that behaves as the user's own would.
//
// With a terminal, the process that the shell started becomes the front. It starts
// the program again as the keeper, in a new session with a pseudo-terminal, and
// relays between the two terminals. With or without one, the keeper has a [Console].
package terminal

import (
	"os"

	"golang.org/x/sys/unix"

	"gpurun/internal/sys/sigaction"
)

// Result is what a keeper or a front exits with.
type Result struct {
	Code        int
	Interrupted bool // Ctrl-C stopped the job, whatever it returned
}

// Exit ends this process with the result. After Ctrl-C it dies of SIGINT, which
// is how a shell knows to stop its loop or script too.
func (r Result) Exit() {
	if r.Interrupted {
		sigaction.Raise(unix.SIGINT)
		r.Code = 128 + int(unix.SIGINT) // the first process of a container cannot die of it
	}
	os.Exit(r.Code)
}

// behindFront is set as the console opens, before any helper starts.
var behindFront bool

// OutOfCtrlCsWay is for a helper that the keeper starts while a task may run. Behind a
// front no Ctrl-C reaches the keeper's group, and one in any other would count as the task's.
func OutOfCtrlCsWay() *unix.SysProcAttr { return &unix.SysProcAttr{Setpgid: !behindFront} }

// Device implements wrap.Terminal, as do the three after it. They do nothing on a nil console.
func (c *Console) Device() (fd int, present bool) {
	if front := c.front(); front != nil && !front.closed() {
		return front.slave, true
	}
	return 0, false
}

// Note says what Quiet leaves out.
func (c *Console) Note(line string) {
	if c != nil && !c.options.Quiet {
		c.Say(line)
	}
}

// TaskStarted tells the front whose the terminal is.
func (c *Console) TaskStarted(pid int) { c.front().started(pid) }

// TaskEnded delivers the last of the task's output.
func (c *Console) TaskEnded() { c.front().ended() }
