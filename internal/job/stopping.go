package job

import (
	"syscall"
	"time"

	"gpurun/internal/text/display"
)

// stop raises the cause, and brings the deadline forward.
func (s *step) stop(e Stop) {
	grace := s.Spec.GraceFor(e.Cause)
	if e.Within > 0 {
		grace = min(grace, e.Within)
	}
	switch {
	case !s.Phase.HasTask():
		s.reply(e.Asker, "", nil)
	case e.Now:
		s.killBy(s.now)
		s.reply(e.Asker, "it is killed", nil)
	case e.Cause != Interrupted: // whoever pressed Ctrl-C is there to press it again
		s.killBy(s.now.Add(grace))
		fallthrough
	default:
		s.reply(e.Asker, "it is killed if it is still there in "+display.Duration(grace), nil)
	}
	s.raise(e.Outcome)
}

func (s *step) raise(o Outcome) {
	if o.Cause <= s.Outcome.Cause || s.Phase >= Ended {
		return
	}
	s.Outcome = o
	if s.Phase == Stopping && s.Kind == Sweep {
		s.do(Ask) // its runs must learn the new cause
	}
}

// Bounded reports whether the task has been given a deadline.
func (m *Machine) Bounded() bool { return m.bounded }

func (s *step) killBy(deadline time.Time) {
	s.bounded = true
	if s.killAt.IsZero() || deadline.Before(s.killAt) {
		s.killAt = deadline
	}
}

// ask happens once in an attempt: a second signal would re-enter the task's
// checkpoint handler. It thaws the task, which could not otherwise hear.
func (s *step) ask() {
	s.Pauses &^= ByCtrlZ
	s.asked, s.frozen = s.now, false
	if s.since.IsZero() {
		s.since = s.now
	}
	s.do(Ask)
	s.keepTime()
}

func (s *step) signal(e Signal) {
	o, ends := Signalled(e.Signal)
	switch sig := e.Signal; {
	case sig == syscall.SIGTSTP:
		s.ctrlZ()
	case sig == syscall.SIGCONT:
		s.suspended = false
		s.lift(ByCtrlZ)
	case !s.Phase.HasTask() || e.Queued && s.Phase != Stopping:
		if ends {
			s.stop(Stop{Outcome: o})
		}
	case !ends || sig == syscall.SIGQUIT || sig == syscall.SIGINT && s.Kind == Kernel:
		s.do(Pass{sig})
	case sig == syscall.SIGINT:
		rung, words := s.ladder.climb(s.now)
		s.warn("%s", words)
		if rung != warn {
			s.stop(Stop{Outcome: o, Now: rung == kill})
		}
	default:
		s.stop(Stop{Outcome: o})
	}
}

// stopCameLate reports whether the stop touched only what the command had left behind.
func (s *step) stopCameLate() bool {
	switch gone := s.gone; {
	case gone.Stopped || gone.Unseen || s.Outcome.Cause.Final():
		return false
	case s.Outcome.Cause != Shutdown || s.Kind == Sweep:
		return true
	default: // the task may have had the same SIGTERM an instant earlier, and no retry may follow one
		return gone.Code != ExitCancelled && (gone.Left != "" || !s.Spec.Detached) && Next(gone.Outcome, &s.Spec) == Finish
	}
}

// settle takes the task's own outcome, unless a stop has decided it.
func (s *step) settle() {
	s.stopClock()
	if s.gone.Left != "" {
		s.remark("gpurun stopped what the command left running: " + s.gone.Left)
	}
	s.remark(s.gone.Unsaved)
	stopDecides := s.Outcome.Cause != Exited && !s.stopCameLate() && (s.gone.Unseen || s.gone.Cause <= s.Outcome.Cause)
	if !stopDecides {
		s.expired = s.expired && s.gone.Cause == Lost
		s.Outcome = s.Spec.explainBrokenPipe(s.gone.Outcome)
	}
	// A shutdown signals a task and its keeper one after the other. The next job
	// is kept back only for the instant in which it would be cut off as it starts.
	if s.Outcome.Cause == Exited && s.Outcome.Code == ExitCancelled && s.Spec.Detached && s.Kind != Sweep && !s.adopted {
		s.verdictAt, s.releaseAt = s.now.Add(time.Second), s.now
		if s.gone.Signal != 0 {
			s.releaseAt = s.now.Add(100 * time.Millisecond)
		}
		s.keepTime()
	}
}
