package sched

import (
	"slices"

	"gpurun/internal/data/state"
)

// Intrusions says who has come onto a running job's GPUs with no claim to them.
// A share may have been put beside an outsider, and a reservation is for its user's own processes.
func Intrusions(s *state.State, j *state.Job) (lines []string) {
	if !j.Holds() || j.Task == nil || j.Offloaded || j.Parent != "" {
		return nil
	}
	for _, g := range s.Claimed(j) {
		i := slices.IndexFunc(g.Processes, func(p *state.Process) bool {
			wasThereFirst := j.Shares() && p.Started <= j.Task.Started
			mayBeOwn := j.Reserve && (p.UID == j.UID || p.UID == state.Unknown)
			return !p.Claimed && !wasThereFirst && !mayBeOwn
		})
		if i >= 0 && g.Sampled > j.Since {
			gpu := "GPU " + g.Name() + ", which job " + string(j.Key) + " holds,"
			lines = append(lines, gpu+" is also in use outside gpurun"+by(g.Processes[i]))
		}
	}
	return lines
}
