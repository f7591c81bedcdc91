package queue

import (
	"runtime/debug"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/data/state"
)

// In a long queue, waiters that each keep the state and read it on their backstop
// cost the square of its length. So they doze: they forget the other waiters, and
// on their backstop only look for signs of trouble.
const (
	crowd         = 200 // jobs. In a shorter queue, falling asleep costs more than it saves
	jobsPerGlance = 50
	dozeAfter     = time.Second // without an update

	// Go collects garbage every two minutes even in a process that makes none. A
	// waiter that dozes has that off, and this limit instead.
	dozingMemory = 32 << 20
)

// doze is what a member remembers of the queue that it has forgotten.
type doze struct {
	backstop  time.Duration
	glances   int   // left before the next update
	stateSize int64 // in bytes
	gcPercent int
	gcLimit   int64
}

// AllowDoze lets the member drop the other waiters from State.
func (m *Member) AllowDoze() {
	m.mayDoze = true
	if m.drowsy() {
		m.timer.Reset(dozeAfter)
	}
}

func plainWaiter(j *state.Job) bool { return j.Phase == state.Waiting && j.Sweep == nil }

func (m *Member) drowsy() bool {
	return m.mayDoze && m.doze == nil && len(m.State.Jobs) > crowd && plainWaiter(m.Job) &&
		!m.watcher() && !m.failing && !m.sampling && m.putBackAt == 0
}

// fallAsleep keeps of the state only what the job may be told of, or stand behind.
func (m *Member) fallAsleep() {
	d := &doze{backstop: m.backstop(), glances: len(m.State.Jobs) / jobsPerGlance, stateSize: m.q.statState().Size}
	m.State.Jobs = slices.DeleteFunc(m.State.Jobs, func(j *state.Job) bool {
		return plainWaiter(j) && j != m.Job && j.Key != m.State.Watcher
	})
	// Its strings are parts of the file's text. The copy goes where others already point.
	own, kept := slices.Index(m.State.Jobs, m.Job), m.State.Clone()
	*m.Job, kept.Jobs[own] = *kept.Jobs[own], m.Job
	*m.State = *kept
	d.gcLimit, d.gcPercent = debug.SetMemoryLimit(dozingMemory), debug.SetGCPercent(-1)
	debug.FreeOSMemory()
	m.doze = d
	m.timer.Reset(d.backstop)
}

// maySleepOn takes a glance, and reports whether an update can wait. It cannot if the
// job's files are gone, nobody keeps watch, or most of the queue has gone.
func (m *Member) maySleepOn() bool {
	var dir unix.Stat_t
	_ = unix.Fstat(m.q.dir.Fd(), &dir) // zero is long ago
	unwatched := time.Since(time.Unix(dir.Mtim.Unix())).Abs() > staleSample
	halved := m.q.statState().Size < m.doze.stateSize/2
	return m.doze.glances > 1 && !unwatched && !halved && !m.filesGone() && !m.q.dir.Gone()
}

func (m *Member) wakeUp() {
	if m.doze != nil {
		debug.SetGCPercent(m.doze.gcPercent)
		debug.SetMemoryLimit(m.doze.gcLimit)
		m.doze = nil
	}
}

// showWatch tells those who doze that the watcher lives, though it may have nothing to write.
// It touches the directory, since the state's file may be another user's.
func (m *Member) showWatch() {
	if len(m.State.Jobs) > crowd {
		_ = unix.UtimesNanoAt(m.q.dir.Fd(), ".", nil, 0) // without it they look for themselves
	}
}

// Whole is State with all the other waiters.
func (m *Member) Whole() *state.State {
	if m.doze != nil {
		if s, err := m.q.Peek(); err == nil {
			return s
		}
	}
	return m.State
}
