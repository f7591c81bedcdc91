package job

import (
	"syscall"
	"time"
)

// An Event is something that happens to a job: one of the types below.
type Event any

type (
	// Tick says that the time which Machine.Due gave has come.
	Tick struct{}

	// Offered says that the job has taken up its GPUs.
	Offered struct{}

	// Prepared answers Prepare.
	Prepared struct{ Try int }

	// Gone says that the task's last process is gone, or that it could not start.
	Gone struct {
		Outcome
		Stopped bool           // it was asked to stop before it exited
		Left    string         // what the command left running when it exited, if that had to be stopped
		Unsaved string         // which program had no way to save, and what to change
		Signal  syscall.Signal // that killed it
	}

	// Stop asks for the end of the attempt.
	Stop struct {
		Outcome
		Now    bool          // with no grace period
		Within time.Duration // or, if set, with no more than this
		Asker  Asker
	}

	// Signal is a signal from the user, Ctrl-C and Ctrl-Z among them.
	Signal struct {
		Signal syscall.Signal
		Queued bool // the task itself is still waiting, so there is no work to lose
	}

	// Remark is something for the job's record, whatever its outcome.
	Remark struct{ Words string }

	// Continued says that somebody else has sent the task SIGCONT.
	Continued struct{}

	// Pause is --pause.
	Pause struct {
		Asker  Asker
		ByRoot bool // as against the job's owner
	}

	// Resume is --resume.
	Resume struct {
		Asker  Asker
		ByRoot bool
	}

	// Yield asks the job to give its GPUs to somebody else.
	Yield struct {
		Why       string
		Insist    bool // not even a failed checkpoint is an excuse
		Resumable bool // it may be stopped, and run again later
		Asker     Asker
	}

	// Vacant says that nobody else wants the GPUs that the job gave up.
	Vacant struct{}

	// Moved answers Offload and Reload, with where the GPU memory is now.
	Moved struct {
		Memory Memory
		Err    error
	}

	// Amend changes what is not nil.
	Amend struct {
		Priority    *int
		Limit       *time.Duration
		MaxParallel *int
		ByRoot      bool
		Asker       Asker
	}
)

// An Asker waits for one answer.
type Asker interface {
	Reply(words string, refusal error)
}

// An Effect is something that a job needs done: an Order, or one of the types after it.
type Effect any

// Order is an effect that needs no more than the machine's own state to carry out.
type Order int

// The orders.
const (
	Prepare  Order = iota // for Launch. Answer with Prepared
	Launch                // the task. Answer with Gone
	Ask                   // the task to stop
	Kill                  // all its processes
	Freeze                // them
	Thaw                  // them
	Offload               // its GPU memory. Answer with Moved
	Reload                // likewise
	Suspend               // the process that the user's shell knows
	Continue              // it
	Publish               // Machine.Public has changed
	Save                  // Machine.Spec has
	Record                // Machine.Standing has
	Release               // the GPUs, ahead of the verdict
	Rejoin                // the queue
	Leave                 // the queue, as Ended or Stranded
)

type (
	// Pass hands a signal on to the task.
	Pass struct{ Signal syscall.Signal }

	// Say is a line for the user. Unless it is Urgent, -q leaves it out.
	Say struct {
		Line   string
		Urgent bool
	}

	// Alarm is a warning that should reach the user wherever they are.
	Alarm struct{ Line string }

	// Answer is the reply to a request.
	Answer struct {
		To      Asker
		Words   string
		Refusal error
	}
)
