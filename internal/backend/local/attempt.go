package local

import (
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/gpu/mps"
	"gpurun/internal/pool/history"
	"gpurun/internal/pool/queue"
	"gpurun/internal/pool/state"
	"gpurun/internal/sys/proc"
	"gpurun/internal/task/supervise"
	"gpurun/internal/view/display"
)

// settleTime is how long a task runs before its pid is written down. The
// shortest tasks are spared the write, and a hand-off is not slowed by it.
const settleTime = 10 * time.Millisecond

// running is one attempt at a job's task.
type running struct {
	*job
	task     *supervise.Task
	uuids    []string
	mps      *mps.Session
	result   *supervise.Result
	stopping *ending // why it was asked to stop
	released bool

	timer    *time.Timer // for the time limit and its warning
	since    time.Time   // when its clock last started; zero while it is paused
	warnedAt time.Duration
	pauses
	idleness
}

// attempt runs the task once, on the GPUs that the job holds.
func (j *job) attempt() *ending {
	if end := j.pendingExit(); end != nil {
		return end
	}
	r := &running{job: j, timer: time.NewTimer(settleTime)}
	defer r.timer.Stop()
	if j.spec.MPS {
		if err := r.startMPS(); err != nil {
			return refused(err)
		}
		defer func() {
			if err := r.mps.Close(); err != nil {
				j.queue.Warn(err.Error())
			}
		}()
	}
	j.spec.Attempts++
	j.markStarted()
	if r.since = time.Now(); j.started.IsZero() {
		j.started = r.since
	}
	if err := r.launch(); err != nil {
		failure := j.spec.startFailure(j.spec.Args[0], err)
		if j.spec.Quiet {
			j.console.Say(failure.Error())
		}
		return &ending{state: history.Failed, code: failure.Code, reason: failure.Error()}
	}
	r.supervise()
	r.stopClock()
	r.dropPause()
	if task := j.member.Job.Task; task != nil {
		task.PID = r.task.PID() // for the history
	}
	return r.ending()
}

func (r *running) supervise() {
	settle := time.After(settleTime)
	r.setTimer()
	for r.result == nil {
		select {
		case result := <-r.task.Done():
			r.result = &result
		case <-settle:
			r.settle()
		case <-r.member.Wake():
			r.member.Attend()
		case request := <-r.member.Requests():
			r.serve(request)
		case sig := <-r.signals:
			r.signal(sig)
		case stopped := <-r.task.Suspended():
			r.followTerminal(stopped)
		case <-r.timer.C:
			r.checkLimit()
		case busy := <-r.watchIdleness():
			r.judgeIdleness(busy)
		}
		if r.result == nil {
			r.followState()
		}
	}
}

// settle writes down the task's pid, and has the watcher look out for this job too.
func (r *running) settle() {
	p, err := proc.Read(r.task.PID())
	if err != nil {
		p.PID, p.Session = r.task.PID(), r.task.PID() // it has exited, and left something running
	}
	r.member.Change(func(tx *queue.Tx, entry *state.Job) {
		if entry.Task != nil {
			entry.Task.PID, entry.Task.PIDStart, entry.Task.Session = p.PID, p.Start, p.Session
		}
		tx.Ring(tx.Watcher)
	})
	r.saveTrace(p)
}

// followState acts on what others have decided about the job.
func (r *running) followState() {
	entry := r.member.Job
	if len(entry.GPUs) == 0 && entry.Num > 0 && !r.released {
		r.released = true
		r.console.Say("warning: this job's GPUs were released; it runs on, but others may be given them")
	}
	if entry.EvictedFor != "" && r.spec.Preemptible && !r.yielded && r.stopping == nil {
		words, _ := r.yield("for job "+string(entry.EvictedFor), true) // a pre-emptible job always has a way
		r.note("%s", words)
	}
	if r.yielded && !r.member.Job.Yielded && !r.member.Behind() {
		r.yielded = false
		_ = r.resume() // it has said what went wrong
	}
	for len(r.deferred) > 0 && r.result == nil {
		request := r.deferred[0]
		r.deferred = r.deferred[1:]
		r.serve(request)
	}
	r.warnOfIdleness()
}

func (r *running) signal(sig os.Signal) {
	switch sig {
	case syscall.SIGINT:
		if r.key().Sweep() != "" {
			r.stop(interrupted(), 0, Unset) // the sweep has climbed the ladder
		} else if r.task.Interrupt() {
			r.stop(interrupted(), 0, Unset)
		}
	case syscall.SIGKILL: // passed on by a sweep
		r.stop(interrupted(), 0, 0)
	case syscall.SIGTERM:
		r.stop(cancelled(bySignal), 0, r.spec.GracePeriod())
	case withSweep:
		r.stop(cancelled("with its sweep"), 0, r.spec.GracePeriod())
	case syscall.SIGHUP:
		r.stop(&ending{state: history.Cancelled, code: 128 + int(unix.SIGHUP), reason: "by its terminal closing"}, unix.SIGHUP, r.spec.GracePeriod())
	case syscall.SIGTSTP:
		r.followTerminal(true)
	case syscall.SIGCONT:
		if r.suspended {
			r.suspended = false
			_ = r.resume() // it has said what went wrong
		}
	default:
		r.task.Signal(sig.(syscall.Signal))
	}
}

func (r *running) serve(request queue.Request) {
	if !r.allowed(request) {
		return
	}
	switch request.Verb {
	case VerbCancel:
		grace := r.spec.GracePeriod()
		request.Reply("it is killed if it is still there in "+display.Duration(grace), nil)
		r.stop(cancelledBy(request), 0, grace)
	case VerbAmend:
		err := r.amend(request)
		r.setTimer()
		request.Reply("", err)
	case VerbPause:
		request.Reply(r.pauseInPlace())
	case VerbResume:
		request.Reply(r.resumeInPlace())
	case VerbLend:
		request.Reply(r.yield("for a borrower", false))
	case VerbVacate:
		request.Reply(r.yield("while its GPUs are vacated", r.spec.Preemptible))
	default:
		request.Reply("", errOlderKeeper)
	}
}

// stop asks the task to stop. A cancellation outranks any other cause, so that
// a job which was giving way or out of time does not run again.
func (r *running) stop(cause *ending, sig syscall.Signal, grace time.Duration) {
	first := r.stopping == nil
	if first || cause.state == history.Cancelled && !r.stopping.interrupted {
		r.stopping = cause
	}
	if first {
		r.raiseStopFile()
		r.wakeToStop()
	}
	r.task.Stop(sig, grace)
	if first {
		r.enter(state.Stopping, cause.reason)
	}
}

func (r *running) enter(phase state.Phase, note string) {
	yielded, offloaded := r.yielded, r.held != nil
	r.member.Change(func(tx *queue.Tx, entry *state.Job) {
		entry.Enter(phase, note, tx.Now)
		entry.Yielded, entry.Offloaded = yielded, offloaded
	})
}

// awaitShutdown reports whether the SIGTERM that has ended the task comes to its
// keeper too. A shutdown signals them one after the other.
func (r *running) awaitShutdown() bool {
	for limit := time.After(time.Second); ; {
		select {
		case sig := <-r.signals:
			if sig == syscall.SIGTERM {
				return true
			}
		case <-limit:
			return false
		}
	}
}

func (r *running) ending() *ending {
	result := *r.result
	// A time limit or a pre-emption that came after the command had exited
	// touched only what it left behind.
	if r.stopping != nil && (result.Stopped || r.stopping.state == history.Cancelled) {
		return r.stopping
	}
	if result.Code == ExitCancelled && r.spec.Detached && r.awaitShutdown() {
		return cancelled(bySignal)
	}
	end := &ending{state: history.Succeeded, code: result.Code}
	if result.Code != 0 {
		end.state = history.Failed
	}
	if result.Signal != 0 {
		end.reason = "killed by " + unix.SignalName(result.Signal)
	}
	return end
}
