package queue

import (
	"time"

	"gpurun/internal/gpu"
	"gpurun/internal/pool/state"
	"gpurun/internal/sys/proc"
	"gpurun/internal/view/display"
)

// owners tells whose the processes are that the driver lists.
type owners struct {
	byTag     map[string]state.Key
	bySession map[int]state.Key
}

func newOwners(s *state.State) owners {
	o := owners{byTag: map[string]state.Key{}, bySession: map[int]state.Key{}}
	namespace := proc.Namespace("pid")
	for _, j := range s.Jobs {
		if j.Task == nil || !j.Holds() {
			continue
		}
		// What a nested job uses, its parent uses.
		chain := s.Ancestors(j.Key)
		outermost := chain[len(chain)-1]
		o.byTag[j.Tag()] = outermost
		if j.Task.Namespace == namespace && j.Task.Session > 1 {
			o.bySession[j.Task.Session] = outermost
		}
	}
	return o
}

func (o owners) identify(cards []gpu.Card) map[int]state.Process {
	found := map[int]state.Process{}
	for _, card := range cards {
		for _, listed := range card.Processes {
			if _, done := found[listed.PID]; !done {
				found[listed.PID] = o.describe(listed.PID)
			}
		}
	}
	return found
}

func (o owners) describe(pid int) state.Process {
	process := state.Process{PID: pid, UID: state.Unknown}
	p, err := proc.Read(pid)
	if err != nil {
		return process // in another pid namespace, or hidden
	}
	// The name only: the arguments of a process that is not ours are not ours to publish.
	process.Name = display.Text(p.Name)
	process.Started = Wall(state.Time(time.Duration(p.Start) * time.Second / proc.TicksPerSecond)).UnixMilli()
	if uid, known := proc.Owner(pid); known {
		process.UID, process.User = uid, display.User(uid)
	}
	for depth := 0; err == nil && process.Job == "" && depth < 32; depth++ {
		if process.Job = o.bySession[p.Session]; process.Job == "" && depth == 0 {
			process.Job = o.byTag[proc.Getenv(pid, TagVariable)]
		}
		p, err = proc.Read(p.Parent)
	}
	return process
}
