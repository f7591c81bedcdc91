package job

import "time"

// Stage is how far a job has got, as its record has it.
type Stage int

// The stages.
const (
	Queued  Stage = iota // no task of it is under way
	Started              // one may be, or may have ended
	CutOff               // a shutdown has stopped it
	Over                 // Outcome is its verdict
)

// Standing is all that a new keeper needs to know of a job's life so far.
type Standing struct {
	Stage   Stage
	Outcome Outcome // with a final cause, the job is never started again
	Asked   bool    // its task has had the stop signal
	Expired bool    // its time is up

	Pauses  Pauses
	Memory  Memory
	Yielded bool

	Attempts, Retried int
	Began             time.Time // its first attempt
	Limit             time.Duration
	Ran               time.Duration // over all attempts
	Counted           time.Duration // against its time limit
}

// Standing describes the job to its record.
func (m *Machine) Standing(now time.Time) Standing {
	st := m.facts()
	lately := m.Ran(now) - m.Spec.Ran
	st.Ran, st.Counted = m.Spec.Ran+lately, m.counted+lately
	return st
}

// facts is the part of the standing that does not change with time alone.
func (m *Machine) facts() Standing {
	st := Standing{
		Outcome: m.Outcome, Asked: !m.asked.IsZero(), Expired: m.expired,
		Pauses: m.Pauses &^ ByCtrlZ, Memory: m.Memory, Yielded: m.yielded,
		Attempts: m.Spec.Attempts, Retried: m.Spec.Retried, Began: m.Started, Limit: m.Spec.Limit,
	}
	switch {
	case m.Phase == Ended:
		st.Stage, st.Outcome.Reason = Over, m.Reason()
	case m.Phase == Stranded && m.launched:
		st.Stage, st.Outcome = CutOff, Outcome{}
	case m.Phase == Stranded:
		st.Outcome = Outcome{}
	case m.launched:
		st.Stage = Started
	}
	return st
}

// KeeperLost is the first event for the new keeper of a job that had another.
type KeeperLost struct {
	Standing
	TaskLives bool  // Gone is still to come
	Gone      *Gone // otherwise how the task ended, if that is on record
	Resumable bool  // starting it again repeats no work
}

// AfterCrash is the reason of a job whose task has gone with nobody to see how.
const AfterCrash = "after a crash or a reboot"

func (s *step) adopt(e KeeperLost) {
	s.Spec.Attempts, s.Spec.Retried, s.Spec.Limit, s.Spec.Ran = e.Attempts, e.Retried, e.Limit, e.Ran
	s.Started, s.counted, s.expired = e.Began, e.Counted, e.Expired
	s.Outcome, s.Pauses, s.Spec.PausedByUser = e.Outcome, e.Pauses&ByUser, e.Pauses&ByUser != 0
	switch {
	case e.Stage == Over:
		s.Phase = Ended
	case e.Stage == Queued:
		s.adoptWaiting()
	case e.TaskLives:
		s.adoptTask(e)
	default:
		s.adoptRemains(e)
	}
}

// CallerKilled is why a job in the foreground is cancelled when its gpurun is killed.
const CallerKilled = "because its gpurun process was killed"

// abandoned is the outcome of a job in the foreground that was to wait, and has lost its gpurun.
var abandoned = Outcome{Cause: Lost, Reason: "its gpurun process was killed", Unseen: true}

func (s *step) adoptWaiting() {
	s.AtFront = s.Spec.Attempts > 0
	if !s.Spec.Detached {
		s.raise(abandoned)
	}
}

func (s *step) adoptTask(e KeeperLost) {
	s.Phase, s.launched, s.since = Running, true, s.now
	s.Pauses, s.yielded = e.Pauses, e.Yielded
	s.frozen = s.Pauses == 0 // so that it is thawed, should its keeper have been killed just before it did that
	if s.Pauses != 0 {
		// Whoever had it offload is gone, so it reloads by itself as soon as it runs.
		s.Phase, s.since, s.tried = Paused, time.Time{}, true
		s.yielding = Yield{Why: "for other work", Resumable: e.Resumable}
		if e.Yielded || e.Memory == Checkpointed {
			s.Memory = e.Memory
		}
	}
	if !s.Spec.Detached {
		s.raise(Cancel(CallerKilled))
	}
	if s.Outcome.Cause != Exited {
		s.killBy(s.now.Add(s.Spec.GraceFor(s.Outcome.Cause)))
	}
}

// adoptRemains is for a job that had started a task of which nothing is left.
func (s *step) adoptRemains(e KeeperLost) {
	s.Phase, s.launched = Running, true
	lost := Gone{Outcome: Outcome{Cause: Lost, Reason: AfterCrash, Resumable: e.Resumable, Unseen: !s.Spec.Detached}}
	switch cause := s.Outcome.Cause; {
	case e.Stage == CutOff && !cause.Final(), cause == Shutdown && s.Spec.Detached:
		s.Outcome, s.gone = Outcome{}, &lost
	case e.Gone != nil:
		s.gone = e.Gone
	case cause != Exited:
		s.gone = &Gone{Outcome: s.Outcome, Stopped: true} // the stop has decided it, whatever it returned
	default:
		s.gone = &lost
	}
	s.adopted = true
}
