// Package life is the one loop that drives a job's Machine, for a job on this
// machine, a sweep, a job in Slurm, and the wrap package.
//
// The loop owns the machine, and all that its site touches. Whatever may be slow
// runs apart, and comes back through Post.
package life

import (
	"os"
	"syscall"
	"time"

	"gpurun/internal/job"
	"gpurun/internal/task/terminal"
)

// Task is what a site has launched. None of its methods waits for the task.
type Task interface {
	Ask(syscall.Signal)
	Kill()
	Signal(syscall.Signal)
	Freeze()
	Thaw()
}

// Loop is a Machine with the means to carry out its effects.
type Loop struct {
	job.Machine
	Console *terminal.Console
	Task    Task

	// Do carries out the orders that are not for the task or the terminal.
	Do func(job.Order)

	// The rest may be left unset.
	Wake   <-chan struct{} // says when Attend is due
	Attend func()
	Follow func()               // is called whenever anything has happened
	Stood  func() time.Duration // for how long the job's clock has been stopped from outside
	Alarm  func(line string)    // hears that the job is about to be stopped
	Queued func() bool          // whether the task is itself still waiting
	Hear   func(syscall.Signal) // takes the signals, where they do not come from a user

	inbox   chan func()
	done    chan struct{}
	backlog []job.Event
	busy    bool
	stood   time.Duration
}

// New is a loop that has yet to run.
func New(machine job.Machine, console *terminal.Console) *Loop {
	return &Loop{Machine: machine, Console: console, inbox: make(chan func()), done: make(chan struct{})}
}

// Run calls begin, and returns when the job has left.
func (l *Loop) Run(begin func()) {
	defer close(l.done)
	signals, timer := l.Console.Signals(), time.NewTimer(0)
	defer timer.Stop()
	for begin(); l.Phase < job.Ended; {
		if before := l.Phase; l.Follow != nil {
			l.Follow()
			if l.Phase != before {
				continue // the new phase may have something to follow at once
			}
		}
		if due := l.Due(); due.IsZero() {
			timer.Stop()
		} else {
			timer.Reset(time.Until(due) + l.stood)
		}
		select {
		case sig := <-signals:
			l.signal(sig)
		case <-timer.C:
			l.Send(job.Tick{})
		case <-l.Wake:
			l.Attend()
		case do := <-l.inbox:
			for len(signals) > 0 { // so that no task starts after a signal that came first
				l.signal(<-signals)
			}
			do()
		}
	}
}

func (l *Loop) signal(sig os.Signal) {
	if l.Hear != nil {
		l.Hear(sig.(syscall.Signal))
		return
	}
	l.Send(job.Signal{Signal: sig.(syscall.Signal), Queued: sig == syscall.SIGINT && l.Queued != nil && l.Queued()})
}

// Post has the loop call do, unless it is over. It is for other goroutines.
func (l *Loop) Post(do func()) (taken bool) {
	select {
	case l.inbox <- do:
		return true
	case <-l.done:
		return false
	}
}

// Tell is Send for other goroutines.
func (l *Loop) Tell(event job.Event) { l.Post(func() { l.Send(event) }) }

// After has the loop call do in a while, unless the job has moved on to another try by then.
func (l *Loop) After(while time.Duration, do func()) *time.Timer {
	try := l.Try
	return time.AfterFunc(while, func() {
		l.Post(func() {
			if l.Try == try && l.Phase < job.Ended {
				do()
			}
		})
	})
}

// Now is the time by the job's clock.
func (l *Loop) Now() time.Time {
	if l.Stood != nil {
		l.stood = max(l.stood, l.Stood())
	}
	return time.Now().Add(-l.stood)
}

// Send puts an event through the machine. One that is sent from within an effect waits its turn.
func (l *Loop) Send(event job.Event) {
	l.backlog = append(l.backlog, event)
	if l.busy {
		return
	}
	for l.busy = true; len(l.backlog) > 0; l.backlog = l.backlog[1:] {
		var effects []job.Effect
		l.Machine, effects = l.Step(l.Now(), l.backlog[0])
		for _, effect := range effects {
			l.carryOut(effect)
		}
	}
	l.busy = false
}

func (l *Loop) carryOut(effect job.Effect) {
	switch e := effect.(type) {
	case job.Say:
		if e.Urgent || !l.Spec.Quiet {
			l.Console.Say(e.Line)
		}
	case job.Alarm:
		if l.Alarm != nil {
			l.Alarm(e.Line)
		}
	case job.Answer:
		e.To.Reply(e.Words, e.Refusal)
	case job.Pass:
		l.Task.Signal(e.Signal)
	case job.Order:
		l.obey(e)
	}
}

func (l *Loop) obey(order job.Order) {
	switch order {
	case job.Ask:
		if l.Outcome.HungUp {
			l.Task.Ask(syscall.SIGHUP)
		} else {
			l.Task.Ask(l.Spec.StopSignal)
		}
	case job.Kill:
		l.Task.Kill()
	case job.Freeze:
		l.Task.Freeze()
	case job.Thaw:
		l.Task.Thaw()
	case job.Suspend:
		l.Console.Suspend()
	case job.Continue:
		l.Console.Continue()
	default:
		l.Do(order)
	}
}

// Suspended is for wrap.Command.
func (l *Loop) Suspended(stopped bool) {
	if stopped {
		l.Tell(job.Signal{Signal: syscall.SIGTSTP})
	} else {
		l.Tell(job.Continued{})
	}
}

// Result is what the process that has kept the job is to exit with.
func (l *Loop) Result() terminal.Result {
	return terminal.Result{Code: l.Outcome.Code, Interrupted: l.Outcome.Cause == job.Interrupted}
}
