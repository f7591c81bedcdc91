package stop

import (
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/sys/proc"
	"gpurun/internal/text/display"
)

const (
	helperDelay = time.Second     // for helpers to end by themselves
	collectTime = time.Second     // for a wrapper to pass on the output that it has collected
	idleLimit   = 5 * time.Second // after which a process that has outlived its signal keeps nobody waiting
)

// A round stops one tree: first the whole task, and then the helpers that the last round has left.
type round struct {
	*Request
	holds    holds
	outcasts []proc.Process // nil in the first round
	onGPU    []int
	told     []int // children of multiprocessing that have been watched for long enough

	tree     tree
	waiting  []*turn
	followed map[int]*follower // those that have had their signal
}

// A turn is the signal for a team.
type turn struct {
	team, work []*member
	notBefore  time.Time // once the work is gone, if the team's head collects its output
}

// A follower watches a process for signs of life.
type follower struct {
	deaf   bool // it cannot hear its signal
	cpu    time.Duration
	active time.Time
}

func (r *Request) firstRound(h holds) *round {
	return &round{Request: r, holds: h, onGPU: r.askDriver(r.List())}
}

// next gives the helpers a moment, and is nil if none is left then.
func (r *round) next() *round {
	var helpers []proc.Process
	for _, m := range r.tree {
		if m.role == helper {
			helpers = append(helpers, m.Process)
		}
	}
	if len(r.followed) > 0 {
		r.holds.await(helperDelay, func() bool { return !slices.ContainsFunc(helpers, alive) })
	}
	if !slices.ContainsFunc(helpers, alive) {
		return nil
	}
	return &round{Request: r.Request, holds: r.holds, outcasts: helpers, onGPU: r.onGPU}
}

func (r *round) play() {
	r.awaitNames()
	r.capture()
	r.followed = map[int]*follower{}
	for _, m := range r.tree {
		if m.role == ordinary {
			r.waiting = append(r.waiting, &turn{team: m.team(), work: m.work()})
		}
	}
	r.takeTurns(r.Resumed && r.outcasts == nil)
	for _, m := range r.tree {
		if !r.holds.stops(m.PID) {
			_ = m.Signal(unix.SIGCONT) // the task may be paused, and a stopped process handles no signal
		}
	}
	r.holds.await(forever, func() bool {
		r.takeTurns(false)
		return len(r.waiting) == 0 && r.areGone(r.tree)
	})
}

// look lists and sorts the round's processes.
func (r *round) look(begun func(*member) bool) {
	r.tree = nil
	within := map[int]bool{}
	for _, p := range r.List() {
		isOutcast := slices.ContainsFunc(r.outcasts, p.Is)
		if r.outcasts != nil && !isOutcast && !within[p.Parent] || r.holds.keepsUnborn(p.PID) {
			continue
		}
		m := &member{Process: p, facts: r.examine(p), outcast: isOutcast && !within[p.Parent]}
		m.onGPU, m.unbegun = slices.Contains(r.onGPU, p.PID), m.unbegun || m.multiprocessing && !begun(m)
		m.daemon = !within[p.Parent] && p.Group != r.Group && p.PID != r.Group
		within[p.PID] = true
		r.tree = append(r.tree, m)
	}
	r.tree.link()
	r.tree.sort()
}

// awaitNames lets the children of multiprocessing that may be workers show it.
func (r *round) awaitNames() {
	r.look(func(*member) bool { return true })
	var untold []func() bool
	for _, m := range r.tree {
		if m.multiprocessing && m.role != helper && !m.isTrainer() {
			r.told, untold = append(r.told, m.PID), append(untold, whenTold(m.Process, cpuToStart))
		}
	}
	r.holds.await(idleLimit, func() bool {
		untold = slices.DeleteFunc(untold, func(told func() bool) bool { return told() })
		return len(untold) == 0
	})
}

// capture holds what must be held, and looks again until nothing is new.
func (r *round) capture() {
	const mostLooks = 20 // some may start processes faster than we can hold them
	for range mostLooks {
		r.look(func(m *member) bool { return slices.Contains(r.told, m.PID) })
		var fresh []*hold
		for _, m := range r.tree {
			if needsHold(m) && r.holds[m.PID] == nil {
				r.change(func() { r.held = append(r.held, m.PID) })
				fresh = append(fresh, r.holds.take(m.Process))
			}
		}
		if len(fresh) == 0 {
			break
		}
		// One that waits for a disk stops when that is over.
		r.holds.await(200*time.Millisecond, func() bool { return !slices.ContainsFunc(fresh, (*hold).runs) })
	}
	for _, m := range r.tree {
		switch h := r.holds[m.PID]; {
		case m.role == peer && h == nil:
			r.holds.shield(m.Process, m.parent.PID, m.signal)
		case h == nil:
		case !needsHold(m):
			r.release(m, 0) // it has turned out to be something else
		case collects(m, m.work()):
			h.letCollect(len(m.children) > 1)
		}
	}
}

// needsHold also picks what is to be signalled at once, lest it start something
// just before. A gpurun is never held, since it may have the queue's lock.
func needsHold(m *member) bool {
	atWork := m.saver && (m.python || m.isTrainer())
	return m.role == ordinary && !m.supervisor && (!atWork || len(m.work()) > 0)
}

// takeTurns signals each team whose turn has come.
func (r *round) takeTurns(saversHaveHeard bool) {
	var due []*turn
	r.waiting = slices.DeleteFunc(r.waiting, func(t *turn) bool {
		isDue := r.isDue(t)
		if isDue {
			due = append(due, t)
		}
		return isDue
	})
	for _, t := range due {
		for _, m := range slices.Backward(t.team) {
			r.signal(m, saversHaveHeard && len(t.work) == 0)
		}
	}
}

func (r *round) isDue(t *turn) bool {
	if !r.areGone(t.work) {
		return false
	}
	if h := r.holds[t.team[0].PID]; h == nil || !h.collecting || h.blocked || !alive(h.Process) {
		return true
	}
	if t.notBefore.IsZero() {
		t.notBefore = time.Now().Add(collectTime)
		r.holds[t.team[0].PID].letCollect(false)
	}
	return time.Now().After(t.notBefore)
}

func (r *round) signal(m *member, saverHasHeard bool) {
	f := &follower{active: time.Now()}
	r.followed[m.PID] = f
	if !alive(m.Process) || m.relay {
		return
	}
	sig := r.examine(m.Process).signal // it may have set its handlers since
	if m.isWrapper() {
		sig = r.Signal
	}
	signals := proc.SignalsOf(m.PID)
	if saverHasHeard && signals.Catches(sig) {
		r.release(m, 0) // a second signal would re-enter its handler
		return
	}
	r.note(m, sig, signals)
	r.Before(sig, m.PID)
	r.holds[m.PID].abortStarts()
	err := r.Send(m.Process, sig)
	f.deaf = errors.Is(err, unix.EPERM) || signals.Ignores(sig)
	if signals.Catches(sig) || f.deaf {
		r.release(m, 0)
	} else {
		r.release(m, time.Second) // its other threads are to start nothing while it dies
	}
}

func (r *round) release(m *member, othersAfter time.Duration) {
	if h := r.holds[m.PID]; h != nil && !h.isShield() {
		h.release(othersAfter)
		h.tend()
	}
	r.change(func() { r.held = slices.DeleteFunc(r.held, func(pid int) bool { return pid == m.PID }) })
}

// note keeps what the Request's user may ask about a signal.
func (r *round) note(m *member, sig syscall.Signal, signals proc.Signals) {
	unsaved := ""
	if r.outcasts == nil && len(m.work()) == 0 && !signals.Catches(sig) {
		unsaved = whyUnsaved(m, sig, r.Exact, signals)
	}
	r.change(func() {
		if sig != r.Signal {
			r.interrupted = append(r.interrupted, m.PID)
		}
		if r.unsaved == "" {
			r.unsaved = unsaved
		}
	})
}

// whyUnsaved is for a process that does not catch its signal. It is "" unless that may have had work to save.
func whyUnsaved(m *member, sig syscall.Signal, exact bool, signals proc.Signals) string {
	opening := fmt.Sprintf("%s had no way to save, since it does not handle %s", display.Text(m.Name), unix.SignalName(sig))
	switch {
	case sig == unix.SIGHUP || sig == unix.SIGKILL:
		return ""
	case m.python && exact:
		return opening + ": give it a handler, or leave out --stop-signal"
	case m.python && signals.Ignores(unix.SIGINT):
		return opening + " and was started with & by a script: give it a handler, or start it without &"
	case m.isTrainer():
		return opening + ": give it a handler, or name another signal with --stop-signal"
	}
	return ""
}

// areGone reports whether nobody need wait for these any longer. Helpers never count.
func (r *round) areGone(members []*member) bool {
	return !slices.ContainsFunc(members, func(m *member) bool { return m.role != helper && !r.isGone(m) })
}

func (r *round) isGone(m *member) bool {
	now, err := proc.Read(m.PID)
	f := r.followed[m.PID]
	switch {
	case !alive(m.Process):
		return true
	case f == nil:
		return false
	case f.deaf:
		return true
	case r.tree.isAwaited(m):
		return false
	}
	if err == nil && (now.Busy() || now.CPU() != f.cpu) {
		f.cpu, f.active = now.CPU(), time.Now()
	}
	return time.Since(f.active) >= idleLimit && !r.hasStartedAnother(m)
}

// hasStartedAnother reports whether the process has a child that is newer than the round, and so is part of its save.
func (r *round) hasStartedAnother(m *member) bool {
	return slices.ContainsFunc(proc.Children(m.PID), func(child proc.Process) bool {
		return !child.Dead() && !slices.ContainsFunc(r.tree, func(known *member) bool { return known.Is(child) })
	})
}

func alive(p proc.Process) bool { return proc.Alive(p.PID, p.Start) }
