package wrap

import (
	"time"

	"gpurun/internal/sys/proc"
)

// workingShare is the part of one core that counts as work. A server that
// waits, or a loop that polls now and then, takes less.
const workingShare = 0.05

// activity tells whether some processes are at work, on a CPU or a GPU.
type activity struct {
	idleLimit time.Duration
	onGPU     func(pids []int) (present, computing bool)

	since      time.Time     // when they were last found at work
	spent      time.Duration // the CPU time that they have had, or waited for, since
	everWorked bool
	looked     time.Time
	gpuLooked  time.Time
	cpu        map[int]time.Duration // of each, at the last look
	busy       map[int]bool          // which of them wanted a core or a disk then
	workers    map[int]bool          // those that were there when work was found
}

func newActivity(idleLimit time.Duration, onGPU func([]int) (bool, bool)) activity {
	now := time.Now()
	return activity{idleLimit: idleLimit, onGPU: onGPU, since: now, looked: now, gpuLooked: now, workers: map[int]bool{}}
}

// look adds up what the processes have done since the last look. One that was
// busy at both looks counts for all that time, however little a loaded machine gave it.
func (a *activity) look(processes []proc.Process) {
	now := time.Now()
	cpu, busy := map[int]time.Duration{}, map[int]bool{}
	for _, p := range processes {
		cpu[p.PID], busy[p.PID] = p.CPU(), p.Busy()
		took := max(p.CPU()-a.cpu[p.PID], 0)
		if busy[p.PID] && a.busy[p.PID] {
			took = max(took, now.Sub(a.looked))
		}
		a.spent += took
	}
	a.cpu, a.busy, a.looked = cpu, busy, now
	if a.spent.Seconds() >= workingShare*a.idleLimit.Seconds() {
		a.foundAtWork(processes)
	}
}

// lookAtGPU asks the driver a few times before idleLimit runs out, since one reading may fall between two batches.
func (a *activity) lookAtGPU(processes []proc.Process) {
	if a.onGPU == nil || min(time.Since(a.since), time.Since(a.gpuLooked)) < a.idleLimit/5 {
		return
	}
	a.gpuLooked = time.Now()
	if _, computing := a.onGPU(proc.PIDs(processes)); computing {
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
