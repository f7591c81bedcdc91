package queue

import (
	"time"

	"gpurun/internal/data/state"
)

// account adds to a job's usage what has happened on its GPUs between the
// readings in before and those that they have now.
func account(s *state.State, j *state.Job, before map[*state.GPU]state.Reading) {
	gpus := s.Claimed(j)
	if !j.Holds() || len(gpus) == 0 || j.Parent != "" || gpus[0].Sampled <= max(j.Since, before[gpus[0]].Sampled) {
		return
	}
	if j.Usage == nil {
		j.Usage = new(state.Usage)
	}
	u, now := j.Usage, gpus[0].Sampled
	if j.Phase == state.Paused {
		u.IdleSince = 0
		return
	}
	// After a long gap one reading says little about the time between.
	span := min(now.Sub(max(before[gpus[0]].Sampled, j.Since)), 2*usageEvery)
	var utilization int64
	for _, g := range gpus {
		last, listed := before[g]
		if !listed || g.Fault != "" {
			return
		}
		u.PeakMiB = max(u.PeakMiB, g.UsedBy(j.Key))
		// The driver counts energy for a whole card, and from when it was loaded.
		if !j.Shares() && last.EnergyMJ > 0 && g.EnergyMJ > last.EnergyMJ {
			u.EnergyMJ += g.EnergyMJ - last.EnergyMJ
		}
		utilization += g.Utilization
		if g.Utilization < 0 {
			span = 0
		}
	}
	if span == 0 {
		u.IdleSince = 0
		return
	}
	u.Measured += span
	u.Busy += span * time.Duration(utilization) / time.Duration(100*len(gpus))
	if utilization > 0 {
		u.IdleSince = 0
		return
	}
	// Idleness needs two readings in a row, or every gap between batches would count.
	if u.IdleSince == 0 {
		u.IdleSince = now
	} else {
		u.Idle += span
	}
}
