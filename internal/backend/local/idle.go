package local

import (
	"fmt"
	"slices"
	"time"

	"gpurun/internal/gpu"
	"gpurun/internal/job"
	"gpurun/internal/pool/queue"
	"gpurun/internal/pool/sched"
	"gpurun/internal/text/display"
)

func (a *attempt) warnOfIdleness() {
	usage := a.member.Job.Usage
	if usage == nil || usage.IdleSince == 0 || usage.IdleSince == a.told {
		return
	}
	if idle := queue.Now().Sub(usage.IdleSince); idle >= sched.IdleAfter(a.Spec.IdleReclaim) {
		a.told = usage.IdleSince
		a.note("warning: the GPUs of job %s have been idle for %s", a.Key, display.Duration(idle))
	}
}

// watchIdleness takes its own readings. The shared samples are good enough for a
// warning, but anyone could forge them.
func (a *attempt) watchIdleness() {
	standing, uuids := &sched.Idleness{Reclaim: a.Spec.IdleReclaim}, uuids(a.gpus)
	var read func()
	next := func() { time.AfterFunc(min(standing.Reclaim/8, 30*time.Second), read) }
	read = func() {
		idle := slices.DeleteFunc(gpu.Named(uuids, queue.DriverLimit()), func(c gpu.Card) bool {
			return c.Utilization != 0 || c.Fault != ""
		})
		a.Post(func() {
			if a.underWay() {
				a.judgeIdleness(standing, len(idle) == len(uuids) && a.Phase == job.Running)
				next()
			}
		})
	}
	if standing.Reclaim > 0 && len(uuids) > 0 {
		next()
	}
}

func (a *attempt) judgeIdleness(standing *sched.Idleness, idle bool) {
	switch warn, stop := standing.Judge(time.Now(), idle, a.inDemand); {
	case warn:
		warning := fmt.Sprintf("job %s has been idle for %s and another job waits; unless it uses its GPUs, the "+
			"machine policy stops it in %s",
			a.Key, display.Duration(time.Since(standing.Since)), display.Duration(standing.Notice()))
		a.Console.Say("warning: " + warning)
		a.notifyWarning(warning)
	case stop:
		a.Send(job.Stop{Outcome: job.Outcome{
			Cause: job.Idle, Code: job.ExitCancelled, Reason: "by the machine policy, for leaving its GPUs idle",
		}})
	}
}

// inDemand reports whether stopping this job would help one that waits.
func (a *attempt) inDemand() bool {
	s, err := a.queue.Update(queue.LockWait, nil) // which drops the waiters that have died
	return err == nil && sched.Wanted(s, queue.Now(), a.Key)
}
