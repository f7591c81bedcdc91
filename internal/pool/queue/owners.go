package queue

import (
	"slices"
	"time"

	"gpurun/internal/data/state"
	"gpurun/internal/sys/proc"
	"gpurun/internal/task/container"
	"gpurun/internal/text/display"
)

// owners tells whose the processes are that the driver lists.
type owners struct {
	byTag       map[string]state.Key
	bySession   map[int]state.Key
	byHolder    map[int][]state.Key // by Task.For
	byContainer map[string]state.Key
}

// A suspect is a listed process, with what tells whose it is.
type suspect struct {
	state.Process
	jobs      []state.Key // those that it is part of, the nearest first
	contained bool        // in a container, and so no descendant of whoever started it
}

// on describes the process as a user of the GPU that these jobs claim.
func (p suspect) on(claimants []*state.Job) state.Process {
	for _, key := range p.jobs {
		if slices.ContainsFunc(claimants, func(j *state.Job) bool { return j.Key == key }) {
			p.Job, p.Claimed = key, true
			break
		}
		p.Job = p.jobs[0]
	}
	return p.Process
}

func newOwners(s *state.State) owners {
	o := owners{
		byTag: map[string]state.Key{}, bySession: map[int]state.Key{}, byHolder: map[int][]state.Key{},
		byContainer: map[string]state.Key{},
	}
	namespace := proc.PIDNamespace()
	for _, j := range s.Jobs {
		if j.Task == nil || !j.Holds() {
			continue
		}
		// What a nested job uses, its parent uses.
		chain := s.Ancestors(j.Key)
		outermost := chain[len(chain)-1]
		o.byTag[j.Tag()] = outermost
		for _, id := range j.Task.Containers {
			o.byContainer[id] = outermost
		}
		if j.Task.Namespace == namespace && j.Task.Session > 1 {
			o.bySession[j.Task.Session] = outermost
		}
		if j.Task.Namespace == namespace && j.Task.For > 0 {
			o.byHolder[j.Task.For] = append(o.byHolder[j.Task.For], outermost)
		}
	}
	return o
}

func (o owners) describe(pid int) suspect {
	process := suspect{Process: state.Process{PID: pid, UID: state.Unknown}}
	p, err := proc.Read(pid)
	if err != nil || pid == 1 && o.byHolder[1] == nil {
		return process // in another pid namespace, or hidden. gVisor calls every process 1
	}
	// The name only: the arguments of a process that is not ours are not ours to publish.
	process.Name = display.Text(p.Name)
	process.Started = Wall(state.Time(time.Duration(p.Start) * time.Second / proc.TicksPerSecond)).UnixMilli()
	if uid, known := proc.Owner(pid); known {
		process.UID, process.User = uid, display.User(uid)
	}
	if len(o.byContainer) > 0 {
		for _, id := range container.IDsOf(pid) {
			process.jobs = append(process.jobs, o.byContainer[id])
		}
	}
	for depth := 0; err == nil && depth < 32; depth++ {
		process.jobs = append(append(process.jobs, o.byHolder[p.PID]...), o.bySession[p.Session])
		if depth == 0 && o.bySession[p.Session] == "" {
			process.jobs = append(process.jobs, o.byTag[proc.Getenv(pid, TagVariable)])
		}
		p, err = proc.Read(p.Parent)
	}
	process.jobs = slices.DeleteFunc(process.jobs, func(key state.Key) bool { return key == "" })
	process.contained = len(process.jobs) == 0 && container.Contains(pid)
	return process
}
