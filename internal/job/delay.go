package job

import (
	"time"

	"gpurun/internal/text/display"
)

// Delay is how long a job that waits again is kept from starting, and why.
type Delay struct {
	Length time.Duration
	Why    string
}

// AtOnce is the longest that an attempt can last and still be taken for
// one that never got to work, as when a program fails on import.
const AtOnce = time.Minute

// FailedAtOnce is for an attempt that has lasted so long.
func (o Outcome) FailedAtOnce(lasted time.Duration) bool { return o.NeedsLog() && lasted < AtOnce }

// BackOff is the delay after so many setbacks in a row: a second, and twice as
// long each time, up to 5 minutes.
func BackOff(setbacks int) time.Duration {
	if setbacks < 1 {
		return 0
	}
	return min(time.Second<<min(setbacks-1, 9), 5*time.Minute)
}

// retryDelay lets the first retry go at once, since most faults are not repeated.
func (s *step) retryDelay(lasted time.Duration) Delay {
	if s.Outcome.Cause != Exited || lasted >= AtOnce {
		s.setbacks = 0
		return Delay{}
	}
	length := BackOff(s.setbacks)
	s.setbacks++
	return Delay{length, "it keeps failing at once, so it waits " + display.Duration(length) + " before its next retry"}
}

// startDelay is for a task that the machine had no room to start.
func (s *step) startDelay() Delay {
	s.setbacks++
	length := BackOff(s.setbacks)
	return Delay{length, "it could not be started, and tries again after " + display.Duration(length) + ": " + s.Outcome.Reason}
}
