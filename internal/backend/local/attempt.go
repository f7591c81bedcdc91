package local

import (
	"errors"
	"os"
	"slices"
	"time"

	"gpurun/internal/gpu"
	"gpurun/internal/gpu/checkpoint"
	"gpurun/internal/gpu/mps"
	"gpurun/internal/job"
	"gpurun/internal/pool/queue"
	"gpurun/internal/pool/state"
	"gpurun/internal/sys/proc"
	"gpurun/internal/task/framework"
	"gpurun/internal/task/life"
	"gpurun/internal/task/pause"
	"gpurun/internal/task/supervise"
	"gpurun/internal/user/notify"
)

// settleTime is how long a task runs before its pid is written down, and its log
// gets a copier. The shortest tasks are spared both, and no hand-off is slowed.
const settleTime = 10 * time.Millisecond

// An attempt is one run of a job's task.
type attempt struct {
	*keeper
	*supervise.Task
	places
	gpus     []*state.GPU
	path     string
	command  *framework.Command
	ports    framework.Ports
	stdin    *os.File
	failure  error    // why it cannot start
	logStart int64    // where its output begins
	changed  []string // files, while the job waited
	host     hostUse

	settling *time.Timer
	leader   proc.Process
	mps      *mps.Session
	held     pause.Held // its GPU memory
	told     state.Time // of the idleness that began then
	began    time.Time
	strays   strays
}

// settle writes down the task's pid, and has the watcher look out for this job too.
func (a *attempt) settle() {
	if !a.Phase.HasTask() {
		return
	}
	a.log.startCopier()
	p, err := proc.Read(a.PID())
	if err != nil {
		p.PID, p.Session = a.PID(), a.PID() // it has exited, and left something running
	}
	a.leader = p
	a.saveTrace(a.restorable())
	a.member.Change(func(tx *queue.Tx, entry *state.Job) {
		if entry.Task != nil {
			entry.Task.PID, entry.Task.PIDStart, entry.Task.Session = p.PID, p.Start, p.Session
		}
		tx.Ring(tx.Watcher)
	})
	if a.Spec.Detached {
		a.keepTrace(time.Second)
	}
	if a.Spec.AutoMemory {
		a.measure(100 * time.Millisecond)
	}
	a.watchIdleness()
	a.After(100*time.Millisecond, func() { a.watchHost(200 * time.Millisecond) })
}

func (a *attempt) ended(result supervise.Result) {
	a.settling.Stop()
	a.leader.PID = a.PID()
	a.end(life.Gone(result))
}

func (a *attempt) end(gone job.Gone) {
	a.log.disconnect()
	a.ports.Release()
	if a.held != nil {
		a.home.marks.try(homePatience/2, a.held.Resume) // there is nobody left to resume, but this takes us off the gpu_pause stack
	}
	if a.mps != nil {
		if err := a.mps.Close(); err != nil {
			a.queue.Warn(err.Error())
		}
	}
	if gone.Spent, gone.Cramped = a.given.Spent(), a.cramped(gone); a.oomKilled(gone) {
		gone.Reason = "killed by SIGKILL just as the kernel's OOM killer struck: the host ran out of memory"
	}
	a.Send(gone)
}

// Freeze holds the lock if it can, so that no gpurun inside the task is caught with it.
func (a *attempt) Freeze() {
	a.PIDs() // may ask the driver about a server, which must not be done under the lock
	if _, err := a.queue.Update(queue.LockWait, func(*queue.Tx) error {
		a.Task.Freeze()
		return nil
	}); err != nil {
		a.Task.Freeze()
	}
}

// move runs what can take minutes, and tells the machine where it has left the GPU memory.
func (a *attempt) move(work func() (pause.Held, job.Moved)) {
	go func() {
		held, moved := work()
		a.Post(func() {
			if a.attempt == a && a.Phase.HasTask() {
				a.held = held
				a.Send(moved)
			} else if held != nil {
				a.home.marks.try(homePatience/2, held.Resume) // as at the end
			}
		})
	}()
}

// offload tries the two ways that free GPU memory and keep the task alive.
func (a *attempt) offload() {
	mayCheckpoint := a.Spec.Checkpoint
	a.move(func() (pause.Held, job.Moved) {
		var held pause.Held
		err := pause.ErrNotOffered
		// The gpu_pause stack is in the home too.
		if stack := new(errands); stack.await(stack.do(func() { _, _ = pause.Stack() }), 3*homePatience) {
			held, err = pause.Offload(a.PIDs())
		}
		if err == nil {
			return held, job.Moved{Memory: job.Offloaded}
		}
		if !errors.Is(err, pause.ErrNotOffered) {
			a.Console.Say("warning: " + err.Error())
		}
		if !mayCheckpoint {
			return nil, job.Moved{}
		}
		if held, err = checkpoint.Suspend(a.PIDs()); err != nil {
			a.Console.Say("warning: " + err.Error())
			return nil, job.Moved{Err: err}
		}
		return held, job.Moved{Memory: job.Checkpointed}
	})
}

func (a *attempt) reload() {
	held, memory := a.held, a.Memory
	a.held = nil
	a.move(func() (pause.Held, job.Moved) {
		if err := held.Resume(); err != nil {
			return held, job.Moved{Memory: memory, Err: err}
		}
		return nil, job.Moved{}
	})
}

// independent picks the keeper of a job that was queued from inside this one,
// and an MPS daemon, which may serve other jobs. Both lead their own sessions.
// Nor is what delivers a notification any part of the task.
func independent(pid int) bool {
	p, err := proc.Read(pid)
	if err != nil || notify.Delivers(pid) {
		return err == nil
	}
	leader := proc.Args(p.Session)
	return len(leader) > 0 && p.Session != os.Getpid() && (leader[0] == detachedName || leader[0] == mps.GuardianName)
}

// cards asks the driver about these GPUs, with the keeper's own eyes. Without an answer there are none.
func cards(uuids []string) []gpu.Card {
	if len(uuids) == 0 {
		return nil
	}
	return slices.DeleteFunc(allCards(), func(card gpu.Card) bool { return !slices.Contains(uuids, card.UUID) })
}

func allCards() []gpu.Card {
	var probe gpu.Probe
	defer probe.Close()
	sample, _ := probe.Sample(queue.DriverLimit())
	return sample.Cards
}

// onGPU tells what the driver shows of some processes on these GPUs. With no
// answer they are spared, and the GPU is not handed out either.
func onGPU(uuids []string) func(pids []int) supervise.GPUUse {
	return func(pids []int) supervise.GPUUse {
		use := supervise.Absent
		for _, card := range cards(uuids) {
			switch {
			case !slices.ContainsFunc(card.Processes, func(p gpu.Process) bool { return slices.Contains(pids, p.PID) }):
			case card.Utilization > 0:
				return supervise.Computing
			default:
				use = supervise.Present
			}
		}
		return use
	}
}
