package sched

import (
	"slices"

	"gpurun/internal/data/state"
)

// AutoShare is the share for a job that has needed so much: 15% more. It is 0, a
// whole GPU, if that is not known, or is more than enough of the GPUs have.
func AutoShare(s *state.State, need *state.Need, peakMiB int64) int64 {
	share := (peakMiB*115 + 99) / 100
	roomy := slices.DeleteFunc(s.Pool(), func(g *state.GPU) bool {
		return g.UsableMiB < share || g.Fault != "" || !need.Allows(g)
	})
	if len(roomy) < max(need.Num, 1) {
		return 0
	}
	return share
}
