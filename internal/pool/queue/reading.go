package queue

import (
	"cmp"
	"slices"
	"strings"

	"gpurun/internal/data/state"
	"gpurun/internal/gpu"
	"gpurun/internal/task/container"
)

// Under WSL2 nothing tells Windows' desktop from a stranger, except how much it takes.
const windowsMiB, windowsUtilization = 4096, 60

// read divides a card's use among its jobs, the desktop and outsiders.
//
// A job's process may be listed under a pid that is not ours, or not at all. So
// use that appears while a job runs is that job's, unless it is known to be
// another's. That frees nothing: what is left when the job has gone is outside use.
func (sm *sample) read(s *state.State, g *state.GPU, card gpu.Card) state.Reading {
	r := state.Reading{
		Sampled: sm.began, Slow: sm.slow, Model: cmp.Or(card.Name, g.Model), Fault: card.Fault, Exclusive: card.Exclusive,
		Utilization: card.Utilization, EnergyMJ: card.EnergyMJ, Links: card.Links, Memory: card.Memory,
		Starting: card.Starting(),
	}
	claimants := s.Claimants(g)
	heirs := sm.heirs(s, claimants, card)
	ran := slices.ContainsFunc(heirs, func(j *state.Job) bool { return j.Phase != state.Paused || j.Since > g.Sampled })
	var harmless, inherited int64
	for _, listed := range card.Processes {
		found := sm.processes[listed.PID]
		p, mib := found.on(claimants), max(listed.MiB, 0)
		p.MiB = listed.MiB
		earlier := slices.IndexFunc(g.Processes, func(e *state.Process) bool { return e.PID == p.PID })
		switch {
		case p.Claimed:
		case listed.Graphics || sm.ignores(p.Name):
			harmless += mib
			continue
		case slices.ContainsFunc(heirs, found.mayBelongTo) &&
			(earlier < 0 && ran || earlier >= 0 && g.Processes[earlier].Claimed):
			p.Claimed = true
			inherited += mib
		default:
			r.Outside = true
			r.OutsideMiB += mib
		}
		const listedAtMost = 128
		if len(r.Processes) < listedAtMost {
			r.Processes = append(r.Processes, &p)
		}
	}
	if card.TotalMiB <= 0 {
		return r
	}
	r.StrayMiB = max(card.UsedMiB-sm.listedMiB(card), 0)
	if len(heirs) > 0 {
		// The last sample may have come from a view that lists more outsiders.
		grown := max(r.StrayMiB-max(g.StrayMiB, g.OutsideMiB-r.OutsideMiB), 0)
		if !ran {
			var had int64
			for _, j := range heirs {
				had += g.UsedBy(j.Key)
			}
			grown = min(grown, had)
		}
		r.StrayMiB -= grown
		r.Processes = append(r.Processes, divide(inherited+grown, heirs, g)...)
	}
	switch {
	case r.StrayMiB <= sm.policy.OutsideMiB:
	case card.Windows && r.StrayMiB <= windowsMiB && (card.Utilization < windowsUtilization || ran):
		harmless += r.StrayMiB
	default:
		r.Outside = true
		r.OutsideMiB += r.StrayMiB
	}
	r.TotalMiB, r.UsedMiB, r.UsableMiB = card.TotalMiB, card.UsedMiB, max(card.UsableMiB-harmless, 1)
	return r
}

// heirs lists the card's jobs of whose use the driver gives no account.
func (sm *sample) heirs(s *state.State, claimants []*state.Job, card gpu.Card) []*state.Job {
	return slices.DeleteFunc(slices.Clone(claimants), func(j *state.Job) bool {
		return !j.Holds() || j.Task == nil || s.Job(j.Parent) != nil ||
			slices.ContainsFunc(card.Processes, func(p gpu.Process) bool {
				return p.MiB >= 0 && sm.processes[p.PID].on(claimants).Job == j.Key
			})
	})
}

func (p suspect) mayBelongTo(j *state.Job) bool {
	const clockSlack = 1000 // ms
	return len(p.jobs) == 0 && (p.UID == state.Unknown ||
		p.Started+clockSlack >= j.Task.Started && (p.contained || container.Mentioned(j.Describe().Command)))
}

// listedMiB is what the processes have of the card's memory, which other MIG
// instances may share.
func (sm *sample) listedMiB(card gpu.Card) (mib int64) {
	for _, c := range sm.cards {
		if c.Index == card.Index && (c.MIG == card.MIG || c.Memory != 0 && c.Memory == card.Memory) {
			for _, p := range c.Processes {
				mib += max(p.MiB, 0)
			}
		}
	}
	return mib
}

// divide puts memory down to the heirs. Nothing tells one share's from another's,
// so each gets a part in proportion to its promise.
func divide(mib int64, heirs []*state.Job, g *state.GPU) (parts []*state.Process) {
	weight := func(j *state.Job) int64 {
		if j.Offloaded {
			return 1
		}
		return max(cmp.Or(j.PromisedMiB(g), g.UsableMiB), 1)
	}
	var total int64
	for _, j := range heirs {
		total += weight(j)
	}
	for _, j := range heirs {
		if part := mib * weight(j) / max(total, 1); part > 0 {
			parts = append(parts, &state.Process{UID: j.UID, MiB: part, Job: j.Key, Claimed: true})
			mib -= part
		}
		total -= weight(j)
	}
	return parts
}

// ignores reports whether a process of this name is no outside use. The kernel
// keeps only the first 15 bytes of a name.
func (sm *sample) ignores(name string) bool {
	const kept = 15
	matches := func(full string) bool { return name == full || len(name) == kept && strings.HasPrefix(full, name) }
	return matches(gpu.MPSServer) || slices.ContainsFunc(sm.policy.IgnoreProcesses, matches)
}
