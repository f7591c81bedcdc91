package wrap

import (
	"cmp"
	"slices"
	"time"

	"gpurun/internal/sys/proc"
)

// workingShare is the part of one core that counts as work. A server that
// waits, or a loop that polls now and then, takes less.
const workingShare = 0.05

// activity tells whether some processes are at work, on a CPU or a GPU.
type activity struct {
	idleLimit time.Duration
	command   *Command

	since      time.Time     // when they were last found at work
	spent      time.Duration // the CPU time that they have had, or waited for, since
	everWorked bool
	looked     time.Time
	gpuLooked  time.Time
	cpu        map[int]time.Duration // of each, at the last look
	busy       map[int]bool          // which of them wanted a core or a disk then
	workers    map[int]bool          // those that were there when work was found
	monitored  map[int]bool          // by the top of a branch: a monitor has been seen in it
	mixed      map[int]bool          // and something other than a monitor and its glue has
}

func newActivity(idleLimit time.Duration, command *Command) activity {
	now := time.Now()
	return activity{
		idleLimit: idleLimit, command: command, since: now, looked: now, gpuLooked: now,
		workers: map[int]bool{}, monitored: map[int]bool{}, mixed: map[int]bool{},
	}
}

// withoutMonitors leaves out the likes of `while true; do nvidia-smi; sleep 1; done &`, which never end.
func (a *activity) withoutMonitors(processes []proc.Process) []proc.Process {
	tops := map[int]int{}
	for _, p := range processes {
		top := cmp.Or(tops[p.Parent], p.PID)
		tops[p.PID] = top
		a.monitored[top] = a.monitored[top] || proc.Monitor(p.Name)
		a.mixed[top] = a.mixed[top] || !proc.Monitor(p.Name) && !proc.Glue(p.Name)
	}
	return slices.DeleteFunc(slices.Clone(processes), func(p proc.Process) bool {
		return a.monitored[tops[p.PID]] && !a.mixed[tops[p.PID]]
	})
}

// look adds up what the processes have done since the last look. One that was
// busy at both looks counts for all that time, however little a loaded machine gave it.
func (a *activity) look(processes []proc.Process) {
	now := time.Now()
	cpu, busy := map[int]time.Duration{}, map[int]bool{}
	processes = a.withoutMonitors(processes)
	for _, p := range processes {
		cpu[p.PID], busy[p.PID] = p.CPU(), p.Busy()
		took := max(p.CPU()-a.cpu[p.PID], 0)
		if busy[p.PID] && a.busy[p.PID] {
			took = max(took, now.Sub(a.looked))
		}
		a.spent += took
	}
	a.cpu, a.busy, a.looked = cpu, busy, now
	waits := a.command.Waits != nil && slices.ContainsFunc(proc.PIDs(processes), a.command.Waits)
	if waits || a.spent.Seconds() >= workingShare*a.idleLimit.Seconds() {
		a.foundAtWork(processes)
	}
}

// lookAtGPU asks the driver a few times before idleLimit runs out, since one reading may fall between two batches.
func (a *activity) lookAtGPU(processes []proc.Process) {
	if a.command.OnGPU == nil || min(time.Since(a.since), time.Since(a.gpuLooked)) < a.idleLimit/5 {
		return
	}
	a.gpuLooked = time.Now()
	if _, computing := a.command.OnGPU(proc.PIDs(processes)); computing {
		a.foundAtWork(processes)
	}
}

func (a *activity) foundAtWork(processes []proc.Process) {
	a.everWorked = true
	clear(a.workers)
	for _, p := range processes {
		a.workers[p.PID] = true
	}
	a.restart()
}

func (a *activity) restart() { a.since, a.spent = time.Now(), 0 }

func (a *activity) worked(pid int) bool { return a.workers[pid] }

func (a *activity) idleTooLong() bool { return time.Since(a.since) >= a.idleLimit }

// underWay reports whether to stop them now may cut work short. It errs on that side.
func (a *activity) underWay() bool {
	return a.everWorked || a.spent.Seconds() >= workingShare*max(time.Since(a.since), time.Second).Seconds()
}
