// Package stop asks a task's processes to stop, in such a way that training code
// saves its work. One signal to the whole process group would not: it kills the
// DataLoader's workers under the loop, and Python with no chance to clean up.
//
// Each process of the group gets one signal, and four kinds are told apart:
//
//   - A helper, such as a DataLoader's worker, is left for its parent to end.
//   - An innermost Python program that handles SIGINT and not SIGTERM gets SIGINT.
//   - A launcher that would kill or restart such programs is held until they are gone.
//   - All else gets the stop signal at once, parents first.
package stop

import (
	"errors"
	"slices"
	"syscall"
	"time"

	"gpurun/internal/sys/proc"
)

// Request is one stop of one task. One goroutine may use it at a time.
type Request struct {
	Signal syscall.Signal
	Exact  bool // the user chose the signal, so no other takes its place

	// Before, if set, is called before processes are signalled.
	Before func(sig syscall.Signal, pids []int)

	asked       []int // process groups
	interrupted []int // pids that got SIGINT in the signal's place
	later       []deferred
}

// A deferred process gets its signal once due says so.
type deferred struct {
	proc.Process
	due     func() bool
	release func() // if it is held
}

// Interval is how often Tend should be called.
const Interval = 20 * time.Millisecond

// Asked reports whether the group has had its turn. What joins it afterwards,
// such as the upload of a checkpoint, is left alone.
func (r *Request) Asked(group int) bool { return slices.Contains(r.asked, group) }

// Interrupted reports whether the process got SIGINT in the signal's place.
func (r *Request) Interrupted(pid int) bool { return slices.Contains(r.interrupted, pid) }

// Restrains reports whether the process is being kept from running.
func (r *Request) Restrains(pid int) bool {
	return slices.ContainsFunc(r.later, func(d deferred) bool { return d.PID == pid && d.release != nil })
}

// Ask stops one process group of a task, whose processes are listed parents first.
// A launcher answers for workers in other groups, unless it has to be held.
func (r *Request) Ask(processes []proc.Process, group int) {
	if group <= 1 || r.Asked(group) {
		return
	}
	r.asked = append(r.asked, group)
	t, waiting := tree(processes), len(r.later)
	var now, ranks []proc.Process
	for _, p := range t.group(group) {
		switch wards := r.wards(t, p); {
		case isHelper(p):
			r.later = append(r.later, deferred{Process: p, due: func() bool { return orphaned(p) }})
		case len(wards) > 0:
			r.later = append(r.later, deferred{p, func() bool { return !slices.ContainsFunc(wards, alive) }, restrain(p)})
			ranks = append(ranks, wards...)
		case isMultiprocessing(p):
			r.later = append(r.later, deferred{Process: p, due: whenNoWorker(p, cpuToStart)})
		case !isPython(p) && !proc.Catches(p.PID, r.Signal) && len(t.writersTo(p)) > 0:
			// As in `python train.py | tee log`. It ends with its input.
			r.later = append(r.later, deferred{Process: p, due: afterInput(t, p)})
		default:
			now = append(now, p)
		}
	}
	// Only a signal to the group also reaches a child that is being forked. That
	// must not be the worker of a loop that goes on to save.
	saves := func(p proc.Process) bool { return r.interrupts(t, p) || isPython(p) && proc.Catches(p.PID, r.Signal) }
	if len(r.later) == waiting && !slices.ContainsFunc(now, saves) {
		r.sendToGroup(group, now)
	} else {
		r.sendEach(t, now)
	}
	for _, rank := range ranks {
		r.Ask(processes, rank.Group)
	}
}

// Tend signals those whose time has come, and reports whether any are left.
func (r *Request) Tend(processes func() []proc.Process) (more bool) {
	r.later = slices.DeleteFunc(r.later, func(d deferred) bool {
		if alive(d.Process) {
			if !d.due() {
				return false
			}
			r.sendEach(processes(), []proc.Process{d.Process})
		}
		if d.release != nil {
			d.release()
		}
		return true
	})
	return len(r.later) > 0
}

// interrupts reports whether SIGINT is the process's only way to clean up. A
// wrapper must not get it: subprocess.run answers by killing its child.
func (r *Request) interrupts(t tree, p proc.Process) bool {
	return !r.Exact && r.Signal == syscall.SIGTERM && isPython(p) &&
		proc.Catches(p.PID, syscall.SIGINT) && !proc.Catches(p.PID, syscall.SIGTERM) && !t.wraps(p)
}

// wards lists the programs that a launcher must not be allowed to harm. torchrun
// signals each rank's whole group, and kills all ranks when one has exited. The
// likes of timeout and uv pass SIGTERM on.
func (r *Request) wards(t tree, p proc.Process) []proc.Process {
	elastic := slices.ContainsFunc(t.children(p), isRank) && !isRank(p)
	if !elastic && (isPython(p) || !proc.Catches(p.PID, r.Signal)) {
		return nil
	}
	return slices.DeleteFunc(t.below(p), func(d proc.Process) bool {
		if elastic {
			return !slices.ContainsFunc(t.children(p), func(rank proc.Process) bool { return rank.Group == d.Group }) || isHelper(d)
		}
		return d.Group != p.Group || isHelper(d) ||
			!r.interrupts(t, d) && !slices.ContainsFunc(t.children(d), func(c proc.Process) bool { return isWorker(c) || isRank(c) || isMultiprocessing(c) })
	})
}

// sendEach chooses every signal before it sends one, since the first changes the tree.
func (r *Request) sendEach(t tree, processes []proc.Process) {
	for _, p := range processes {
		if r.interrupts(t, p) {
			r.interrupted = append(r.interrupted, p.PID)
		}
	}
	for _, p := range processes {
		if r.Interrupted(p.PID) {
			r.send(syscall.SIGINT, p)
		} else {
			r.send(r.Signal, p)
		}
	}
}

// send ignores failure: what has just gone, or has changed its user, is beyond us.
func (r *Request) send(sig syscall.Signal, p proc.Process) {
	if r.Before != nil {
		r.Before(sig, []int{p.PID})
	}
	_ = p.Signal(sig)
	_ = p.Signal(syscall.SIGCONT) // a stopped process handles no signal
}

// sendToGroup goes through any member that is left. If none is, the group has not
// had its turn: what they forked as they went is asked when it is found.
func (r *Request) sendToGroup(group int, members []proc.Process) {
	if r.Before != nil {
		r.Before(r.Signal, proc.PIDs(members))
	}
	if !signalGroup(members, r.Signal) {
		r.asked = slices.DeleteFunc(r.asked, func(asked int) bool { return asked == group })
	}
	signalGroup(members, syscall.SIGCONT)
}

func signalGroup(members []proc.Process, sig syscall.Signal) (found bool) {
	for _, p := range members {
		err := p.SignalGroup(sig)
		if !errors.Is(err, syscall.ESRCH) {
			return true
		}
	}
	return false
}

func alive(p proc.Process) bool { return proc.Alive(p.PID, p.Start) }

func orphaned(p proc.Process) bool {
	now, err := proc.Read(p.PID)
	return err == nil && now.Parent != p.Parent
}

// lasting makes a condition count only once it has held for a while.
func lasting(holds func() bool) func() bool {
	const while = 500 * time.Millisecond
	since := time.Now()
	return func() bool {
		if !holds() {
			since = time.Now()
		}
		return time.Since(since) >= while
	}
}

// cpuToStart is more than a worker needs to take its name.
const cpuToStart = 100 * time.Millisecond

// whenNoWorker waits to see what a child of multiprocessing is. A rank of
// torch.multiprocessing.spawn and a worker that is still starting look alike.
// One that wants a core must first have had some, which on a loaded machine takes long.
func whenNoWorker(p proc.Process, cpu time.Duration) func() bool {
	before := p.CPU()
	settled := lasting(func() bool {
		now, err := proc.Read(p.PID)
		if err != nil || isWorker(now) || isUnpickling(p) {
			before = now.CPU()
			return false
		}
		return !now.Runnable() || now.CPU()-before >= cpu
	})
	return func() bool { return settled() || orphaned(p) }
}

func afterInput(t tree, filter proc.Process) func() bool {
	writers := t.writersTo(filter)
	return lasting(func() bool { return !slices.ContainsFunc(writers, alive) })
}
