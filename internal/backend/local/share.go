package local

import (
	"os"
	"slices"
	"time"

	"gpurun/internal/data/history"
	"gpurun/internal/data/state"
	"gpurun/internal/job"
	"gpurun/internal/pool/queue"
	"gpurun/internal/pool/sched"
	"gpurun/internal/text/display"
)

// This file is -m auto.

const noFigures = "-m auto stays on whole GPUs, since the driver gives no figures for their memory"

// recentPeak is the most that the last runs of the job's command have needed, or 0.
func (k *keeper) recentPeak() (peak int64) {
	info := k.Spec.Info()
	records, _ := k.queue.History(history.Filter{UID: new(os.Geteuid()), Last: 10, Since: time.Now().AddDate(0, 0, -30),
		Keep: func(r history.Line) bool { // then it is measured
			return r.State == history.Succeeded && r.PeakMiB != nil && r.Dir == info.Dir &&
				slices.Equal(r.Command, info.Command)
		}})
	for _, r := range records {
		peak = max(peak, *r.PeakMiB)
	}
	return peak
}

// chooseShare sets the job's share as it joins, and says what it has done.
func (s *submission) chooseShare(pool *state.State) (notice string) {
	s.Spec.MemoryMiB = sched.AutoShare(pool, &state.Need{Num: max(s.Spec.Num, 1), Model: s.Spec.Model}, s.peak)
	switch {
	case !slices.ContainsFunc(pool.Pool(), func(g *state.GPU) bool { return g.TotalMiB > 0 }):
		return noFigures
	case s.Spec.MemoryMiB > 0:
		return "-m auto takes " + display.MiB(s.Spec.MemoryMiB) + ", as this command has lately needed " + display.MiB(s.peak)
	case s.peak > 0:
		return "-m auto takes a whole GPU, as this command has lately needed " + display.MiB(s.peak)
	case s.sweep != nil:
		return "-m auto gives the first runs whole GPUs, and measures them"
	}
	return "-m auto takes a whole GPU, and measures what this command needs"
}

// measure samples often at first, since even a short run must leave a figure.
func (a *attempt) measure(interval time.Duration) {
	a.After(interval, func() {
		if a.Phase.HasTask() {
			a.member.Measure()
			a.measure(min(interval*3/2, 15*time.Second))
		}
	})
}

// mayBeCramped picks a task that has failed in a share that gpurun chose.
func (a *attempt) mayBeCramped(gone job.Gone) bool {
	return a.Spec.AutoMemory && a.Spec.MemoryMiB > 0 && gone.Code != 0 && !gone.Stopped && a.report.Refusal == "" &&
		a.Phase != job.Stopping
}

// learn packs the sweep's further runs by the most that one has needed.
func (s *sweeper) learn(peak int64) {
	if peak == 0 && s.peak == 0 && s.member.Job.View != "" && !s.unmeasured {
		s.unmeasured = true
		s.note("-m auto could not measure the memory of the last run, and stays on whole GPUs until it can")
	}
	if peak <= s.peak {
		return
	}
	s.peak = peak
	share := sched.AutoShare(s.member.State, &s.member.Job.Need, peak)
	s.Spec.MemoryMiB = share
	if share > 0 {
		s.note("a run has needed %s, so -m auto gives each later run %s", display.MiB(peak), display.MiB(share))
	}
	s.member.Change(func(_ *queue.Tx, entry *state.Job) {
		entry.MemoryMiB = share
		entry.Retract() // an offer would be for another size
	})
}
