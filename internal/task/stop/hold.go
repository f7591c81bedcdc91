package stop

import (
	"errors"
	"math"
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"gpurun/internal/sys/proc"
)

// A hold keeps a launcher from acting, by tracing it as a debugger would. Only its
// main thread is stopped: another thread of torchrun serves the store through which
// the ranks meet, and saving may need it. But any thread stops if it starts a process.
//
// The kernel ends a trace when the tracer dies. Where tracing is forbidden the whole
// process is stopped, and a tripwire continues it then.
type hold struct {
	proc.Process
	threads  map[int]bool // that are traced
	unborn   map[int]bool // processes that it has started, which have not run an instruction
	tripwire proc.Tripwire
	stopped  bool // by SIGSTOP

	mainRuns       bool
	mainStands     bool // as it was last seen
	collecting     bool // it may run, to take in and pass on the output of what is under it
	untilChildEnds bool
	blocked        bool // it has tried to start something

	// A shield drops one signal, from one sender.
	dropped syscall.Signal
	sender  int

	mainLeaves, othersLeave time.Time // zero until it is released
}

// holds are all of one tracer's, by pid. Only its thread may use them.
type holds map[int]*hold

const forever time.Duration = math.MaxInt64

// await tends the holds until done says so, or the time is up. It polls, since the
// supervisor's own wait for the command would take the news of its stops.
func (all holds) await(timeout time.Duration, done func() bool) {
	const shortest, longest = 100 * time.Microsecond, 20 * time.Millisecond
	began, pause := time.Now(), shortest
	for {
		for pid, h := range all {
			if h.tend() {
				pause = shortest
			}
			if h.isOver() {
				delete(all, pid)
			}
		}
		if done() || time.Since(began) >= timeout {
			return
		}
		time.Sleep(pause)
		pause = min(2*pause, longest)
	}
}

// finish returns when nothing is held any more.
func (all holds) finish() {
	for _, h := range all {
		if h.mainLeaves.IsZero() {
			h.release(0)
		}
	}
	all.await(forever, func() bool { return len(all) == 0 })
}

// take begins to hold a process.
func (all holds) take(p proc.Process) *hold {
	const starts = unix.PTRACE_O_TRACEFORK | unix.PTRACE_O_TRACEVFORK | unix.PTRACE_O_TRACEEXEC
	h := all.trace(p, starts)
	if !h.threads[p.PID] {
		h.tripwire = p.SetTripwire(unix.SIGCONT)
		h.stopped = p.Signal(unix.SIGSTOP) == nil
	}
	return h
}

// shield keeps from a peer the signal that its parent passes on, since it has had its own.
// Lightning's first rank passes SIGTERM on and Fabric's does not, and they look alike.
func (all holds) shield(p proc.Process, parent int, sig syscall.Signal) {
	h := all.trace(p, 0)
	h.mainRuns, h.sender, h.dropped = true, parent, sig
}

func (h *hold) isShield() bool { return h.sender != 0 }

func (all holds) trace(p proc.Process, options uintptr) *hold {
	h := &hold{Process: p, threads: map[int]bool{}, unborn: map[int]bool{}}
	all[p.PID] = h
	for found := alive(p); found; {
		found = false
		for _, thread := range proc.Threads(p.PID) {
			if h.threads[thread] {
				continue
			}
			// This fails for a thread that a traced one has started, which is heard of in time.
			err := ptrace(unix.PTRACE_SEIZE, thread, options|unix.PTRACE_O_TRACECLONE)
			if err == nil {
				h.threads[thread], found = true, true
			}
		}
	}
	return h
}

// stops reports whether the process is held in the way that SIGCONT would end.
func (all holds) stops(pid int) bool { return all[pid] != nil && all[pid].stopped }

// keepsUnborn picks a process that a held one has tried to start.
func (all holds) keepsUnborn(pid int) bool {
	return len(all) > 0 && all[pid] == nil && proc.Tracer(pid) == unix.Gettid()
}

// runs reports whether the process has yet to come to a stand.
func (h *hold) runs() bool {
	if h.stopped {
		now, err := proc.Read(h.PID)
		return err == nil && !now.Stopped() && !now.Dying()
	}
	return h.threads[h.PID] && !h.mainStands
}

// letCollect lets the main thread run. One with several children would kill the rest when the first ends.
func (h *hold) letCollect(untilChildEnds bool) {
	h.collecting, h.mainRuns, h.untilChildEnds = h.threads[h.PID], true, untilChildEnds
}

// abortStarts kills what the process was about to start. It does nothing on a nil hold.
func (h *hold) abortStarts() {
	if h == nil {
		return
	}
	for pid := range h.unborn {
		if child, err := proc.Read(pid); err == nil {
			_ = child.Signal(unix.SIGKILL) // as we trace it, its pid cannot be another's
		}
		h.threads[pid] = true // for its death to be passed on
		delete(h.unborn, pid)
	}
}

// release lets the main thread go, and the others so much later.
func (h *hold) release(othersAfter time.Duration) {
	h.mainLeaves = time.Now()
	h.othersLeave = h.mainLeaves.Add(othersAfter)
	_ = h.Signal(unix.SIGCONT) // it may have just gone
	h.tripwire.Remove()
	h.tripwire, h.stopped = nil, false
}

func (h *hold) isOver() bool {
	return len(h.threads) == 0 && len(h.unborn) == 0 && h.tripwire == nil && !h.stopped
}

// tend answers the threads that have stopped for their tracer, and reports whether any had.
func (h *hold) tend() (news bool) {
	if h.mainLeaves.IsZero() && !alive(h.Process) {
		h.release(0)
	}
	if !h.mainLeaves.IsZero() {
		h.abortStarts()
	}
	for thread := range h.threads {
		if h.tendThread(thread) {
			news = true
		}
	}
	return news
}

func (h *hold) tendThread(thread int) (news bool) {
	if h.reap(thread) {
		delete(h.threads, thread)
		return true
	}
	isMain, leavesAt := thread == h.PID, h.othersLeave
	if isMain {
		leavesAt = h.mainLeaves
	}
	leaves, stays := !leavesAt.IsZero() && !time.Now().Before(leavesAt), isMain && !h.mainRuns
	stop, stands := stopOf(thread)
	if isMain {
		h.mainStands = stands
	}
	if !stands {
		if leaves || stays {
			_ = unix.PtraceInterrupt(thread) // it may have just gone
		}
		return false
	}
	pass, starts := h.hear(thread, stop)
	switch {
	case leaves:
		h.abortStarts()
		_ = ptrace(unix.PTRACE_DETACH, thread, uintptr(pass)) // fails only if it has been killed, and is then reaped with its process
		h.forget(thread)
	case starts, isMain && !h.mainRuns:
		return false
	case stop.event() == unix.PTRACE_EVENT_STOP && stop.signal != int32(unix.SIGTRAP):
		_ = ptrace(unix.PTRACE_LISTEN, thread, 0) // somebody has stopped it, so it waits for SIGCONT
	default:
		_ = unix.PtraceCont(thread, int(pass)) // it may have just been killed
	}
	return true
}

// forget drops a thread that has been let go, unless it was killed first and is still ours to reap.
func (h *hold) forget(thread int) {
	if proc.Tracer(thread) != unix.Gettid() {
		delete(h.threads, thread)
	}
}

// hear takes in why a thread has stopped. It tells which signal the thread is to go on with, and whether it starts something.
func (h *hold) hear(thread int, stop stopInfo) (pass syscall.Signal, starts bool) {
	started, _ := unix.PtraceGetEventMsg(thread) // which means something only after a clone or a fork
	switch sig := syscall.Signal(stop.signal); stop.event() {
	case unix.PTRACE_EVENT_CLONE:
		h.threads[int(started)] = true
	case unix.PTRACE_EVENT_FORK, unix.PTRACE_EVENT_VFORK:
		if proc.Tracer(int(started)) == unix.Gettid() && !h.threads[int(started)] {
			h.unborn[int(started)] = true
		}
		h.blocked = true
		return 0, true
	case unix.PTRACE_EVENT_EXEC:
		h.blocked = true
		return 0, true
	case unix.PTRACE_EVENT_STOP:
	default:
		if sig == h.dropped && int(stop.sender) == h.sender {
			h.dropped = 0
			h.release(0)
			return 0, false
		}
		const lastCodeOfAnEnd = 3 // CLD_DUMPED
		if sig == unix.SIGCHLD && h.untilChildEnds && stop.code <= lastCodeOfAnEnd {
			h.mainRuns = false
		}
		return sig, false
	}
	return 0, false
}

// reap reports whether a thread has ended. Its parent hears of that only after the
// tracer has. The end of a child of our own is left for the supervisor.
func (h *hold) reap(thread int) (ended bool) {
	if now, err := proc.Read(thread); thread == h.PID && err == nil && now.Parent == os.Getpid() {
		return !now.Is(h.Process) || now.Dead()
	}
	var status unix.WaitStatus
	got, err := unix.Wait4(thread, &status, unix.WNOHANG|unix.WALL, nil)
	return errors.Is(err, unix.ECHILD) || got == thread && !status.Stopped()
}

// stopInfo is the start of a siginfo, on 64-bit machines.
type stopInfo struct{ signal, _, code, _, sender int32 }

// event is 0 or less for a signal that is about to be delivered.
func (s stopInfo) event() int32 { return s.code >> 8 }

func stopOf(thread int) (stop stopInfo, stands bool) {
	var info unix.Siginfo
	_, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_GETSIGINFO, uintptr(thread), 0,
		uintptr(unsafe.Pointer(&info)), 0, 0)
	return *(*stopInfo)(unsafe.Pointer(&info)), errno == 0
}

// ptrace is for the requests whose data x/sys has no way to pass.
func ptrace(request, thread int, data uintptr) error {
	_, _, errno := unix.Syscall6(unix.SYS_PTRACE, uintptr(request), uintptr(thread), 0, data, 0, 0)
	if errno != 0 {
		return errno
	}
	return nil
}
