package job

import (
	"fmt"
	"slices"
	"time"

	"gpurun/internal/data/history"
	"gpurun/internal/text/display"
)

var timedOut = Outcome{Cause: TimedOut, Code: ExitTimedOut, Reason: history.AtTimeLimit}

// Ran is the job's running time over all attempts, without its pauses.
func (m *Machine) Ran(now time.Time) time.Duration {
	if m.since.IsZero() {
		return m.Spec.Ran
	}
	return m.Spec.Ran + now.Sub(m.since)
}

func (s *step) stopClock() {
	lately := s.Ran(s.now) - s.Spec.Ran
	s.Spec.Ran, s.counted, s.since = s.Spec.Ran+lately, s.counted+lately, time.Time{}
}

// limitAt is when the time limit is warned of and when it is reached, while that is to come.
func (m *Machine) limitAt() (warning, end time.Time) {
	limit := m.Spec.Limit
	if limit == 0 || m.since.IsZero() || m.Kind >= Sweep || m.expired || m.Outcome.Cause >= TimedOut && m.bounded {
		return warning, end
	}
	end = m.since.Add(limit - m.counted)
	if m.warnedOf != limit {
		lead := 5 * time.Minute
		if m.Spec.Notify {
			lead = time.Hour // its user may have to get to a terminal first
		}
		warning = end.Add(-min(limit/10, lead))
	}
	return warning, end
}

// Due is when the machine next needs a Tick, or zero.
func (m *Machine) Due() time.Time {
	warning, end := m.limitAt()
	times := []time.Time{warning, end, m.yieldBy, m.roomBy}
	switch m.Phase {
	case Stopping:
		times = append(times, m.killAt)
	case Settling:
		times = []time.Time{m.releaseAt, m.verdictAt}
	}
	times = slices.DeleteFunc(times, time.Time.IsZero)
	if len(times) == 0 || m.Phase >= Ended {
		return time.Time{}
	}
	return slices.MinFunc(times, time.Time.Compare)
}

// passed reports, once, that the time has come.
func (s *step) passed(t *time.Time) bool {
	if t.IsZero() || s.now.Before(*t) {
		return false
	}
	*t = time.Time{}
	return true
}

func (s *step) keepTime() {
	limit := display.Duration(s.Spec.Limit)
	switch warning, end := s.limitAt(); {
	case s.gone != nil:
	case s.passed(&end):
		s.warn("job %s has reached its time limit of %s; stopping it", s.Key, limit)
		s.expired = true
		if s.Phase == Stopping && s.bounded {
			s.raise(timedOut) // it keeps the time that it was given to save its work
		} else {
			s.stop(Stop{Outcome: timedOut})
		}
	case s.passed(&warning):
		s.warnedOf = s.Spec.Limit
		line := fmt.Sprintf("job %s reaches its time limit of %s in %s; for more, use gpurun --amend %[1]s -t TIME", s.Key,
			limit, display.Duration(end.Sub(s.now).Round(100*time.Millisecond)))
		s.do(Say{Line: line})
		s.do(Alarm{line})
	}
	if s.passed(&s.yieldBy) && s.moving && s.Phase.HasTask() {
		s.giveWay()
		s.killBy(s.now) // offloading has used up its grace period
	}
	if grace := s.killAt.Sub(s.asked); s.Phase == Stopping && s.passed(&s.killAt) {
		if grace > 0 && s.Outcome.Cause != Interrupted {
			s.note("still there %s after it was asked to stop; killing it", display.Duration(grace))
		}
		s.remarkOnKill(grace)
		s.do(Kill)
	}
	if s.Phase == Settling && s.passed(&s.releaseAt) {
		s.do(Release)
	}
}

func (s *step) remarkOnKill(grace time.Duration) {
	if s.Kind == Sweep {
		return // each run has its own record
	}
	words := "killed with no time to save"
	if grace > 0 {
		words = "killed " + display.Duration(grace) + " after it was asked to stop, so a save may be incomplete"
	}
	if s.Outcome.Cause == Preempted {
		words = "when it gave way, it was " + words
	} else if Next(s.Outcome, &s.Spec) == Retry {
		words = "an earlier attempt was " + words
	}
	s.remark(words)
}
