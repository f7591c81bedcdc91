package job

import (
	"fmt"
	"time"

	"gpurun/internal/text/display"
)

// A rung is what one Ctrl-C does to a running job.
type rung int

const (
	warn rung = iota
	terminate
	kill
)

const (
	warningLife = 10 * time.Second
	killDelay   = 3 * time.Second // so that a bouncing key cannot cut a checkpoint short
)

// ladder is the memory of one attempt's Ctrl-Cs.
type ladder struct{ started, warned, stopped time.Time }

// climb takes a Ctrl-C, and returns what to do and what to tell the user.
func (l *ladder) climb(now time.Time) (rung, string) {
	switch {
	case !l.stopped.IsZero() && now.Sub(l.stopped) < killDelay:
		return warn, "it has only just been asked to stop, and may be saving its work; Ctrl-C kills it after " +
			display.Duration(killDelay)
	case !l.stopped.IsZero():
		return kill, "killing it"
	case l.warned.IsZero() || now.Sub(l.warned) > warningLife:
		l.warned = now
		return warn, fmt.Sprintf("this job has run for %s; press Ctrl-C again within %s to stop it",
			display.Duration(now.Sub(l.started)), display.Duration(warningLife))
	}
	l.stopped = now
	return terminate, "stopping it, for as long as it needs; Ctrl-C again kills it"
}
