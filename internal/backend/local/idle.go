package local

import (
	"slices"
	"time"

	"gpurun/internal/gpu"
	"gpurun/internal/pool/queue"
	"gpurun/internal/pool/sched"
	"gpurun/internal/pool/state"
	"gpurun/internal/view/display"
)

// IdleAfter is how long a job's GPUs must have done nothing before it is called
// idle. Loading data at the start, or saving a checkpoint, takes less.
func IdleAfter(reclaim time.Duration) time.Duration {
	const usual = 10 * time.Minute
	if reclaim > 0 {
		return min(usual, reclaim/2)
	}
	return usual
}

// idleness is what a keeper has seen of its GPUs with its own eyes. The shared
// samples are good enough for a warning, but anyone could forge them.
type idleness struct {
	readings  chan bool
	idleSince time.Time
	threat    time.Time // when the owner was told that it will be stopped
	told      state.Time
}

func (r *running) warnOfIdleness() {
	usage := r.member.Job.Usage
	if usage == nil || usage.IdleSince == 0 || usage.IdleSince == r.told {
		return
	}
	if idle := queue.Now().Sub(usage.IdleSince); idle >= IdleAfter(r.spec.IdleReclaim) {
		r.told = usage.IdleSince
		r.note("warning: the GPUs of job %s have been idle for %s", r.key(), display.Duration(idle))
	}
}

// watchIdleness delivers the next reading: whether the GPUs are, or may be, at work.
func (r *running) watchIdleness() <-chan bool {
	if r.readings != nil || r.spec.IdleReclaim == 0 || len(r.uuids) == 0 {
		return r.readings
	}
	readings := make(chan bool, 1)
	r.readings = readings
	time.AfterFunc(min(r.spec.IdleReclaim/8, 30*time.Second), func() {
		var probe gpu.Probe
		defer probe.Close()
		sample, _ := probe.Sample(queue.DriverLimit()) // no answer shows no idle card
		idle := slices.DeleteFunc(sample.Cards, func(c gpu.Card) bool { return c.Utilization != 0 || c.Fault != "" || !slices.Contains(r.uuids, c.UUID) })
		readings <- len(idle) < len(r.uuids)
	})
	return readings
}

func (r *running) judgeIdleness(busy bool) {
	r.readings = nil
	if busy || r.since.IsZero() || r.stopping != nil {
		r.idleSince, r.threat = time.Time{}, time.Time{}
		return
	}
	if r.idleSince.IsZero() {
		r.idleSince = time.Now()
	}
	reclaim := r.spec.IdleReclaim
	notice := min(reclaim/2, 10*time.Minute)
	switch idle := time.Since(r.idleSince); {
	case idle < reclaim-notice || !r.inDemand():
		r.threat = time.Time{}
	case r.threat.IsZero():
		r.threat = time.Now()
		r.console.Say("warning: job " + string(r.key()) + " has been idle for " + display.Duration(idle) +
			" and another job waits; unless it uses its GPUs, the machine policy stops it in " + display.Duration(notice))
	case time.Since(r.threat) >= notice:
		r.stop(cancelled("by the machine policy, for leaving its GPUs idle"), 0, r.spec.GracePeriod())
	}
}

// inDemand reports whether stopping this job would help one that waits.
func (r *running) inDemand() bool {
	s, err := r.queue.Update(queue.LockWait, nil) // which drops the waiters that have died
	return err == nil && sched.Wanted(s, queue.Now(), r.key())
}
