// Package stop asks a task's processes to stop, in such a way that training code
// saves its work. One signal to them all would not: it kills the DataLoader's
// workers under the loop, and has launchers kill the loop or start the next command.
//
// It goes by the shape of the process tree, whatever a launcher is called:
//
//  1. Sort the processes into those that do the work and their helpers (sort.go).
//  2. Hold what stands above the work, so that it can start and kill nothing (hold.go).
//  3. Let go from the inside out: each gets one signal, once the work under it is gone (round.go).
//  4. A second later, do the same for the helpers that are left.
//
// What a process starts after its signal, such as the upload of a checkpoint, is left alone.
package stop

import (
	"runtime"
	"slices"
	"sync"
	"syscall"
	"time"

	"gpurun/internal/sys/proc"
)

// Request is one stop of one task. Its hooks are called from a goroutine of its own.
type Request struct {
	Signal  syscall.Signal
	Exact   bool // the user chose the signal, so no other takes its place
	Resumed bool // the process that began the stop was killed, so the innermost have had their signal
	Group   int  // the command's process group

	// List gives the task's live processes, parents first.
	List func() []proc.Process

	// OnGPU, if set, picks those of the processes that are on a GPU.
	OnGPU func(pids []int) []int

	// Before is called before each process is signalled.
	Before func(sig syscall.Signal, pid int)

	// Relays, if set, picks a process that stands for work which is stopped in another way,
	// as a container's client does. It is waited for, and gets no signal.
	Relays func(pid int) bool

	// Send, if set, delivers each signal. It fails with EPERM for a process that it cannot reach.
	Send func(p proc.Process, sig syscall.Signal) error

	mu          sync.Mutex
	interrupted []int // got SIGINT in the signal's place
	held        []int
	unsaved     string
}

// Start begins the stop, which goes on until all have had their turn.
func (r *Request) Start() {
	if r.Send == nil {
		r.Send = proc.Process.SignalMainThread
	}
	go func() {
		// A tracer is a thread.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		holds := holds{}
		for current := r.firstRound(holds); current != nil; current = current.next() {
			current.play()
		}
		holds.finish()
	}()
}

// Interrupted reports whether the process got SIGINT in the signal's place.
func (r *Request) Interrupted(pid int) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Contains(r.interrupted, pid)
}

// Holds reports whether the process is being kept from running.
func (r *Request) Holds(pid int) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Contains(r.held, pid)
}

// Unsaved names a program that had no way to save, and says what to change. It is "" if none was seen.
func (r *Request) Unsaved() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.unsaved
}

func (r *Request) change(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
}

// driverTimeout bounds how much of the grace period a driver that hangs can take.
const driverTimeout = 3 * time.Second

// askDriver spares the commonest stop the wait: one process that can save gets its signal in any case.
func (r *Request) askDriver(processes []proc.Process) []int {
	if r.OnGPU == nil || len(processes) == 0 || len(processes) == 1 && r.examine(processes[0]).saver {
		return nil
	}
	answer := make(chan []int, 1)
	go func() { answer <- r.OnGPU(proc.PIDs(processes)) }()
	select {
	case pids := <-answer:
		return pids
	case <-time.After(driverTimeout):
		return nil
	}
}
