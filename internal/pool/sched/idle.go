package sched

import "time"

// IdleAfter is how long a job's GPUs must have done nothing before it is called
// idle. Loading data at the start, or saving a checkpoint, takes less.
func IdleAfter(reclaim time.Duration) time.Duration {
	const usual = 10 * time.Minute
	if reclaim > 0 {
		return min(usual, reclaim/2)
	}
	return usual
}

// Idleness is one job's standing under the policy's idle_reclaim.
type Idleness struct {
	Reclaim       time.Duration
	Since, warned time.Time
}

// Notice is how long before it is stopped a job is warned.
func (i *Idleness) Notice() time.Duration { return min(i.Reclaim/2, 10*time.Minute) }

// Judge takes a reading. wanted says whether stopping the job would help another.
func (i *Idleness) Judge(now time.Time, idle bool, wanted func() bool) (warn, stop bool) {
	if !idle {
		i.Since = time.Time{}
	} else if i.Since.IsZero() {
		i.Since = now
	}
	switch {
	case !idle || now.Sub(i.Since) < i.Reclaim-i.Notice() || !wanted():
		i.warned = time.Time{}
		return false, false
	case i.warned.IsZero():
		i.warned = now
		return true, false
	}
	return false, now.Sub(i.warned) >= i.Notice()
}
