package local

import (
	"cmp"
	"syscall"
	"time"

	"gpurun/internal/data/state"
	"gpurun/internal/job"
	"gpurun/internal/pool/queue"
	"gpurun/internal/sys/proc"
)

// hostUse is what a task takes of the machine, beside its GPUs.
type hostUse struct {
	oomKills, latest int64 // the kernel's count at the last two looks; -1 before the first
	cpu              time.Duration
	looked           time.Time
}

// watchHost keeps the count of the OOM killer's victims recent, so that a rise in it
// can be put down to this task, and measures a job that has made a promise.
func (a *attempt) watchHost(interval time.Duration) {
	if !a.underWay() {
		return
	}
	promised, task := a.Spec.CPUs > 0 || a.Spec.RAMMiB > 0, a.task
	go func() {
		kills, now := proc.OOMKills(), time.Now()
		var mib int64
		var cpu time.Duration
		if promised {
			mib, cpu = proc.Use(task.PIDs())
		}
		a.Post(func() {
			if !a.underWay() {
				return
			}
			a.host.oomKills, a.host.latest = a.host.latest, kills
			if a.host.oomKills < 0 {
				a.host.oomKills = kills
			}
			if promised {
				a.publishUse(mib, cpu, now)
			} else {
				interval = time.Minute
			}
			a.After(interval, func() { a.watchHost(min(2*interval, 15*time.Second)) })
		})
	}()
}

func (a *attempt) publishUse(mib int64, cpu time.Duration, now time.Time) {
	h := &a.host
	milliCPUs := int64(1000 * max(cpu-h.cpu, 0) / now.Sub(h.looked))
	h.cpu, h.looked = cpu, now
	a.member.Change(func(_ *queue.Tx, entry *state.Job) {
		entry.Usage = cmp.Or(entry.Usage, new(state.Usage))
		entry.Usage.RAMMiB, entry.Usage.MilliCPUs, entry.Usage.PeakRAMMiB = mib, milliCPUs, max(entry.Usage.PeakRAMMiB, mib)
	})
}

// oomKilled reports whether the kernel has killed for memory just as the task died of
// SIGKILL, or its shell said that a command had.
func (a *attempt) oomKilled(gone job.Gone) bool {
	return gone.Code == 128+int(syscall.SIGKILL) && !gone.Stopped && a.host.oomKills >= 0 && proc.OOMKills() > a.host.oomKills
}
