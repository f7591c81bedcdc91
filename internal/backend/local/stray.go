package local

import (
	"fmt"
	"os"
	"slices"
	"time"

	"gpurun/internal/data/state"
	"gpurun/internal/gpu"
	"gpurun/internal/job"
	"gpurun/internal/pool/queue"
	"gpurun/internal/sys/proc"
	"gpurun/internal/text/display"
)

// A stray is a process of the task on a GPU that is not the job's, as when a
// script sets CUDA_VISIBLE_DEVICES itself.

// youth is for how long a task has so little work to lose that it is stopped for
// straying onto another user's GPU.
const youth = 5 * time.Minute

// strays is what an attempt has seen of them, by GPU.
type strays struct {
	seen    map[string]state.Time // in the sample of that time
	told    map[string]bool
	checked map[string]state.Time // with the keeper's own eyes, after that sample
}

// followStrays believes two samples in a row. One can catch a process of a job
// that the task has queued, before that job is known to the sampler.
func (a *attempt) followStrays() {
	s := &a.strays
	for _, g := range a.member.State.GPUs {
		key := g.Key()
		if !a.straysOn(g) {
			delete(s.seen, key)
			continue
		}
		if s.seen == nil {
			*s = strays{map[string]state.Time{}, map[string]bool{}, map[string]state.Time{}}
		}
		switch first := s.seen[key]; {
		case first == 0:
			s.seen[key] = g.Sampled
			a.member.Measure()
		case g.Sampled > first:
			a.dealWithStray(g)
		}
	}
}

func (a *attempt) straysOn(g *state.GPU) bool {
	return slices.ContainsFunc(g.Processes, func(p *state.Process) bool { return p.Job == a.Key && !p.Claimed }) &&
		!slices.Contains(uuids(a.gpus), g.UUID) // which --release may have taken from it
}

func (a *attempt) dealWithStray(g *state.GPU) {
	const advice = "do not set CUDA_VISIBLE_DEVICES inside the job, whose own GPUs are cuda:0 and up"
	s, key := &a.strays, g.Key()
	words := fmt.Sprintf("it used GPU %s, though it was given %s", g.Name(), describeGPUs(a.gpus))
	if !s.told[key] {
		s.told[key] = true
		warning := fmt.Sprintf("job %s is using GPU %s, though it was given %s; %s", a.Key, g.Name(),
			describeGPUs(a.gpus), advice)
		a.Console.Say("warning: " + warning)
		a.notifyWarning(warning)
		a.Send(job.Remark{Words: words})
	}
	claimants := a.member.State.Claimants(g)
	victim := slices.IndexFunc(claimants, func(j *state.Job) bool { return j.UID != os.Geteuid() && j.Holds() })
	young := time.Since(a.began) < youth
	if victim < 0 || !young || a.Spec.OldRules || a.Phase != job.Running || s.checked[key] == g.Sampled {
		return
	}
	s.checked[key] = g.Sampled
	stop := job.Stop{Outcome: job.Refuse(fmt.Errorf("it was stopped for using GPU %s, which job %s (%s) holds; %s",
		g.Name(), claimants[victim].Key, display.User(claimants[victim].UID), advice))}
	uuid, task := g.UUID, a.task
	go func() {
		if confirmStray(uuid, task.PIDs()) {
			a.Post(func() {
				if a.underWay() {
					a.Send(stop)
				}
			})
		}
	}()
}

// confirmStray asks the driver itself, since anybody can write the shared samples.
// It believes no pid if some are not of this namespace: one could match by chance.
func confirmStray(uuid string, own []int) (found bool) {
	for _, card := range gpu.Cards(queue.DriverLimit()) {
		if slices.ContainsFunc(card.Processes, func(p gpu.Process) bool { return proc.Gone(p.PID) }) {
			return false
		}
		if card.UUID == uuid {
			found = card.Has(own)
		}
	}
	return found
}
