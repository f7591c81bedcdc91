package local

import (
	"errors"
	"os"
	"strings"
	"syscall"
	"time"

	"gpurun/internal/data/state"
	"gpurun/internal/gpu/checkpoint"
	"gpurun/internal/job"
	"gpurun/internal/pool/queue"
	"gpurun/internal/pool/record"
	"gpurun/internal/sys/proc"
	"gpurun/internal/task/framework"
	"gpurun/internal/task/life"
	"gpurun/internal/task/pause"
)

// announceAfter is how long a task runs before the queue is told its pid. The
// shortest tasks are spared that, and no hand-off is slowed.
const announceAfter = 10 * time.Millisecond

// A task is what runs an attempt's command: a supervision in this process, or a link to one in another.
type task interface {
	life.Task
	PIDs() []int
}

// An attempt is one run of a job's task.
type attempt struct {
	*keeper
	places
	gpus       []*state.GPU
	command    *framework.Command
	ports      framework.Ports
	path       string
	notes      string // of its containers, if it has a place for them
	stdin      *os.File
	failure    error    // why it cannot start
	firstLines []string // for its log
	logStart   int64    // where its output begins

	task            task
	assignment      *assignment
	supervisor      *link    // runs the task, or stands by
	output          *os.File // the end of its pipe that the supervisor reads
	pid             int
	askedWith       syscall.Signal
	signalledBefore bool    // by a process that has since been killed
	report          *report // once it has ended
	awaitingLog     *job.Gone

	launched state.Time // by the clock that dates processes

	began  time.Time
	host   hostUse
	parked pause.Parked // its GPU memory
	told   state.Time   // of the idleness that began then
	strays strays
}

func (k *keeper) newAttempt() *attempt {
	return &attempt{keeper: k, gpus: k.gpus(), host: hostUse{oomKills: -1, latest: -1, looked: time.Now()}}
}

// underWay reports whether the attempt is the job's present one, and still has its task.
func (a *attempt) underWay() bool { return a.attempt == a && a.Phase.HasTask() && a.report == nil }

// supervise follows a task that is under this process.
func (a *attempt) supervise(s *supervision) {
	a.task = s
	go func() {
		for {
			select {
			case ids := <-s.found:
				a.Post(func() { a.publishContainers(ids) })
			case result := <-s.ended:
				a.Post(func() { a.end(&report{Result: result}) })
				return
			}
		}
	}()
}

// hear takes a supervisor's news.
func (a *attempt) hear(m message) {
	switch m.Kind {
	case newsStarted:
		a.started(m.PIDs[0])
	case newsSignal:
		a.Send(job.Signal{Signal: syscall.Signal(m.Number)})
	case newsContainers:
		a.publishContainers(strings.Fields(m.Text))
	case newsEnded:
		if m.Report.Logged {
			a.log.supervisor.Store(nil)
		}
		a.end(m.Report)
	default:
		a.replaceSupervisor()
	}
}

func (a *attempt) started(pid int) {
	a.pid = pid
	a.After(announceAfter, a.announce)
}

// announce tells the queue of the task's pid, has the watcher look out for this job too, and begins to watch it.
func (a *attempt) announce() {
	if !a.underWay() {
		return
	}
	leader, err := proc.Read(a.pid)
	if err != nil {
		leader.PID, leader.Session = a.pid, a.pid // it has exited, and left something running
	}
	a.member.Change(func(tx *queue.Tx, entry *state.Job) {
		if entry.Task != nil && leader.PID != 0 {
			entry.Task.PID, entry.Task.PIDStart, entry.Task.Session = leader.PID, leader.Start, leader.Session
		}
		tx.Ring(tx.Watcher)
	})
	if a.Spec.Detached {
		a.noteTime(time.Second)
	}
	if a.Spec.AutoMemory {
		a.measure(100 * time.Millisecond)
	}
	a.watchIdleness()
	a.After(100*time.Millisecond, func() {
		a.watchHost(200 * time.Millisecond)
		a.callStandby()
	})
}

// callStandby gives a task in the foreground somebody to stop it properly, should its gpurun be killed.
func (a *attempt) callStandby() {
	own, inProcess := a.task.(*supervision)
	if !a.underWay() || !inProcess || a.log != nil || a.record == nil || a.assignment == nil || !proc.RoomFor(threadsForARun) {
		return
	}
	standby, err := startSupervisor(true)
	if err != nil {
		return // the task then gets the plain stop signal
	}
	a.supervisor = standby
	orders := &assignment{ID: a.home.id, Entry: a.member.Job}
	if standby.hand(message{Kind: doStandBy, Assignment: orders}, a.record.Fd(), a.member.Lease()) != nil {
		return
	}
	go func() {
		if _, ready := standby.ask(askPIDs, time.Minute); ready {
			own.Outlive()
		}
	}()
}

func (a *attempt) replant(r *record.Record) {
	if own, inProcess := a.task.(*supervision); inProcess {
		own.replant(r)
	}
	if a.supervisor != nil {
		_ = a.supervisor.hand(message{Kind: doReplant}, r.Fd()) // or it goes on in the old one
	}
}

// dismiss lets go of what the attempt has, once the record says what comes next.
func (a *attempt) dismiss() {
	a.stdin.Close()
	a.output.Close()
	switch supervisor := a.supervisor; {
	case supervisor == nil:
	case a.log == nil:
		supervisor.send(message{Kind: doForget})
		supervisor.close()
		supervisor.outbox.finish(time.Second)
	default:
		a.log.supervisor.Store(nil)
		a.supervisors.giveBack(supervisor)
	}
	a.supervisor = nil
}

func (a *attempt) end(r *report) {
	if !a.underWay() {
		return
	}
	a.report = r
	a.ports.Release()
	if a.parked != nil {
		a.home.urgent.try(homeTimeout/2, a.parked.Resume) // there is nobody left to resume, but this takes us off the gpu_pause stack
	}
	r.Stopped = r.Stopped || a.signalledBefore
	gone := job.Exit(r.Result).Event()
	gone.Spent = a.given.Spent()
	switch {
	case r.Refusal != "":
		if a.Spec.Quiet && r.Code != job.ExitRefused { // which is said at the end in any case
			a.Console.Say(r.Refusal)
		}
		// Whoever runs a job in the foreground is there to be told, and to try again.
		gone.Reason, gone.Unstarted = r.Refusal, r.Unstarted && a.log != nil
	case a.Spec.Claim() && r.Signal != 0 && !r.Stopped:
		gone.Outcome = claimUntold
	case a.oomKilled(gone):
		gone.Reason = "killed by SIGKILL just as the kernel's OOM killer struck: the host ran out of memory"
	}
	if gone.Unstarted && a.crowded != nil {
		a.crowded(r.Refusal)
	}
	a.classify(gone)
}

// Ask implements life.Task, as do the four after it.
func (a *attempt) Ask(sig syscall.Signal) {
	a.askedWith = sig
	if a.underWay() {
		a.task.Ask(sig)
	}
}

func (a *attempt) Kill() {
	if a.underWay() {
		a.task.Kill()
	}
}

func (a *attempt) Signal(sig syscall.Signal) {
	if a.underWay() {
		a.task.Signal(sig)
	}
}

func (a *attempt) Thaw() {
	if a.underWay() {
		a.task.Thaw()
	}
}

// Freeze holds the lock if it can, so that no gpurun inside the task is caught with it.
func (a *attempt) Freeze() {
	if !a.underWay() {
		return
	}
	a.task.PIDs() // may ask the driver about a server, which must not be done under the lock
	_, err := a.queue.Update(queue.LockWait, func(*queue.Tx) error {
		a.task.Freeze()
		return nil
	})
	if err != nil {
		a.task.Freeze()
	}
}

// move runs what can take minutes, and tells the machine where it has left the GPU memory.
func (a *attempt) move(work func() (pause.Parked, job.Moved)) {
	go func() {
		held, moved := work()
		a.Post(func() {
			if a.underWay() {
				a.parked = held
				a.Send(moved)
			} else if held != nil {
				a.home.urgent.try(homeTimeout/2, held.Resume) // as at the end
			}
		})
	}()
}

// offload tries the two ways that free GPU memory and keep the task alive.
func (a *attempt) offload() {
	if !a.underWay() {
		return
	}
	mayCheckpoint, task := a.Spec.Checkpoint, a.task
	a.move(func() (pause.Parked, job.Moved) {
		var held pause.Parked
		err := pause.ErrNotOffered
		// The gpu_pause stack is in the home too.
		if stack := new(errands); stack.await(stack.do(func() { _, _ = pause.Stack() }), 3*homeTimeout) {
			held, err = pause.Offload(task.PIDs())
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
		held, err = checkpoint.Suspend(task.PIDs())
		if err != nil {
			a.Console.Say("warning: " + err.Error())
			return nil, job.Moved{Err: err}
		}
		return held, job.Moved{Memory: job.Checkpointed}
	})
}

func (a *attempt) reload() {
	held, memory := a.parked, a.Memory
	a.parked = nil
	if held == nil && memory == job.Checkpointed {
		a.Console.Say("warning: the gpurun process that checkpointed the job was killed; " +
			"if cuda-checkpoint has its GPU memory, give that back with cuda-checkpoint --toggle --pid PID")
	}
	a.move(func() (pause.Parked, job.Moved) {
		if held == nil {
			return nil, job.Moved{} // a task whose pauser has gone reloads by itself
		}
		if err := held.Resume(); err != nil {
			return held, job.Moved{Memory: memory, Err: err}
		}
		return nil, job.Moved{}
	})
}
