package local

import (
	"time"

	"gpurun/internal/pool/history"
	"gpurun/internal/view/display"
)

// The time limit goes by the monotonic clock, which stands still while the job
// is paused, and which nobody can set.

func (r *running) used() time.Duration {
	if r.since.IsZero() {
		return r.counted
	}
	return r.counted + time.Since(r.since)
}

func (r *running) stopClock() {
	used := r.used()
	r.ran += used - r.counted
	r.counted, r.since = used, time.Time{}
	r.setTimer()
}

func (r *running) startClock() {
	if r.since.IsZero() {
		r.since = time.Now()
		r.setTimer()
	}
}

func (r *running) setTimer() {
	limit := r.spec.Limit
	switch {
	case limit == 0 || r.since.IsZero():
		r.timer.Stop()
	case r.warnedAt != limit:
		r.timer.Reset(limit - min(limit/10, 5*time.Minute) - r.used())
	default:
		r.timer.Reset(limit - r.used())
	}
}

func (r *running) checkLimit() {
	limit := r.spec.Limit
	left := limit - r.used()
	switch {
	case left > 0:
		r.warnedAt = limit
		r.note("job %s reaches its time limit of %s in %s; for more, use gpurun --amend %[1]s -t TIME", r.key(), display.Duration(limit), display.Duration(left.Round(100*time.Millisecond)))
		r.setTimer()
	case r.stopping == nil || r.stopping.preempted:
		r.console.Say("job " + string(r.key()) + " has reached its time limit of " + display.Duration(limit) + "; stopping it")
		cause := &ending{state: history.TimedOut, code: ExitTimedOut, reason: "at its time limit"}
		if r.stopping != nil {
			r.stopping = cause // it keeps the time that it was given to save its work
			return
		}
		r.stop(cause, 0, r.spec.GracePeriod())
	}
}
