// Package ladder decides what Ctrl-C does to a running job: first a warning,
// then the stop signal, then SIGKILL.
package ladder

import (
	"fmt"
	"time"

	"gpurun/internal/view/display"
)

// Step is what one Ctrl-C calls for.
type Step int

// The steps, from mild to harsh.
const (
	Warn Step = iota
	Stop
	Kill
)

const (
	warningLife = 10 * time.Second
	killDelay   = 3 * time.Second // so that a bouncing key cannot cut a checkpoint short
)

// Ladder is the memory of one job's Ctrl-Cs.
type Ladder struct {
	Started         time.Time
	warned, stopped time.Time
}

// Climb takes a Ctrl-C, and returns what to do and what to tell the user.
func (l *Ladder) Climb(now time.Time) (Step, string) {
	switch {
	case l.Stopped() && now.Sub(l.stopped) < killDelay:
		return Warn, "it has only just been asked to stop, and may be saving its work; Ctrl-C kills it after " + display.Duration(killDelay)
	case l.Stopped():
		return Kill, "killing it"
	case l.warned.IsZero() || now.Sub(l.warned) > warningLife:
		l.warned = now
		return Warn, fmt.Sprintf("this job has run for %s; press Ctrl-C again within %s to stop it",
			display.Duration(now.Sub(l.Started)), display.Duration(warningLife))
	}
	l.stopped = now
	return Stop, "stopping it, for as long as it needs; Ctrl-C again kills it"
}

// Stopped reports whether Ctrl-C has stopped the job.
func (l *Ladder) Stopped() bool { return !l.stopped.IsZero() }
