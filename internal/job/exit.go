package job

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// Exit is how a task has ended. A wrap.Result converts to it.
type Exit struct {
	Code        int
	Interrupted bool
	Signal      syscall.Signal
	Stopped     bool
	Left        string
	Failed      string
	Unseen      bool
	Unsaved     string
}

// Event tells a Machine of it.
func (e Exit) Event() Gone {
	gone := Gone{Outcome: Outcome{Code: e.Code}, Stopped: e.Stopped, Left: e.Left, Unsaved: e.Unsaved, Signal: e.Signal}
	leftover := "the command exited with 0, but " + e.Failed + ", which it left running, "
	switch {
	case e.Unseen:
		gone.Outcome = Outcome{
			Cause: Lost, Reason: "its gpurun processes were killed, so nobody saw how it ended", Unseen: true,
		}
	case e.Failed != "" && e.Signal != 0:
		gone.Reason = leftover + "was killed by " + unix.SignalName(e.Signal)
	case e.Failed != "":
		gone.Reason = leftover + "failed"
	case e.Signal != 0:
		gone.Reason = "killed by " + unix.SignalName(e.Signal)
	}
	return gone
}
