package queue

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/data/state"
	"gpurun/internal/job"
	"gpurun/internal/pool/sched"
	"gpurun/internal/sys/proc"
	"gpurun/internal/text/display"
)

// Member is a keeper's own job in the queue.
type Member struct {
	// Job and State are as they were after the last update that succeeded.
	Job   *state.Job
	State *state.State

	// Suspended makes the job pass up offers and keep its place. Held says that
	// this is by its user's wish.
	Suspended, PausedByUser bool

	// Correct, if set, sees the job's entry in every update.
	Correct func(*Tx, *state.Job)

	// TakeOffer, if set, sees a sweep's offer within the update that makes it, and may Enlist a run.
	TakeOffer func(*Tx)

	q      *Queue
	entry  *state.Job // Job within the update that is under way
	lease  int
	bell   *os.File
	inodes [2]uint64 // of those two
	wake   chan struct{}
	serve  func(Request)
	left   chan struct{}
	duties
}

// LockWait is how long a member waits for the lock before it sees to signals.
const LockWait = time.Second

// Join adds the job that build makes. Its Key is "" for a new id, above floor.
// serve is called for each request to its keeper, in a goroutine of its own.
func (q *Queue) Join(floor int64, serve func(Request), build func(*Tx) (*state.Job, error)) (*Member, error) {
	m := q.newMember(serve)
	_, err := q.apply(update{wait: LockWait, self: m, change: func(tx *Tx) error {
		if err := tx.checkRoom(); err != nil {
			return err
		}
		j, err := build(tx)
		if err != nil {
			return err
		}
		if j.Key == "" {
			j.Key = state.NewKey(tx.NewID(floor), 0)
		}
		if info := j.Describe(); j.Kind == 0 {
			j.Kind = state.KindOf(info.Dir, info.Command)
		}
		if !slices.Contains(tx.Jobs, j) {
			tx.Jobs = append(tx.Jobs, j)
		}
		m.entry = j
		return m.makeFiles()
	}})
	if err != nil {
		m.abandon()
		return nil, err
	}
	m.arm()
	return m, nil
}

func (q *Queue) newMember(serve func(Request)) *Member {
	return &Member{q: q, lease: -1, wake: make(chan struct{}, 1), serve: serve, left: make(chan struct{})}
}

// abandon is for a member whose entry was never written.
func (m *Member) abandon() {
	if m.entry != nil {
		m.q.removeFiles(m.entry.Key)
	}
	m.presence.hide()
	m.closeFiles()
}

// Adopt makes the caller the member for a job whose keeper has died while its task
// lives. It cannot fail: known stands for the entry, until the state has it again.
func (q *Queue) Adopt(known *state.Job, serve func(Request)) *Member {
	m := q.newMember(serve)
	m.Job, m.State = known, new(state.State)
	if s, err := q.Peek(); err == nil {
		m.State = s
	}
	if j := m.State.Job(known.Key); j != nil && j.At == known.At && j.Holds() {
		m.Job = j
	}
	m.PausedByUser = m.Job.PausedByUser
	// The task holds the old lease. Without that, the first update makes both files anew.
	m.lease, _ = q.openLease(known.Key, unix.O_RDONLY)
	if m.lease >= 0 && !q.Answers(known.Key) {
		_ = m.openBell(known.Key)
	}
	m.Sync()
	return m
}

func (m *Member) openBell(key state.Key) (err error) {
	m.bell, err = m.q.makeBell(key)
	if err != nil {
		return err
	}
	m.inodes = m.q.inodes(key)
	go m.answerBell(m.bell, key)
	return nil
}

func (tx *Tx) checkRoom() error {
	if len(tx.Jobs) >= state.MaxJobs {
		tx.reap(true, nil)
	}
	if len(tx.Jobs) >= state.MaxJobs {
		return fmt.Errorf("the queue is full, with %d jobs; queue many runs as one sweep (--each, --sweep)", state.MaxJobs)
	}
	return nil
}

func (m *Member) makeFiles() (err error) {
	m.closeFiles()
	m.lease, err = m.q.makeLease(m.entry.Key, marksOf(m.entry))
	if err != nil {
		return err
	}
	return m.openBell(m.entry.Key)
}

func (m *Member) closeFiles() {
	if m.lease >= 0 {
		unix.Close(m.lease)
	}
	m.lease = -1
	m.closeBell()
}

func (m *Member) closeBell() {
	if m.bell != nil {
		m.bell.Close()
	}
	m.bell = nil
}

func marksOf(j *state.Job) uint32 {
	if j.Holds() && len(j.GPUs) > 0 {
		return holding
	}
	return 0
}

func (m *Member) mark(marks uint32) {
	_ = unix.Fchmod(m.lease, leaseMode|marks) // it is ours
}

// Lease is the descriptor that the task is to inherit.
func (m *Member) Lease() int { return m.lease }

// Wake says when Attend is due.
func (m *Member) Wake() <-chan struct{} { return m.wake }

func (m *Member) is(key state.Key) bool { return m != nil && m.entry != nil && m.entry.Key == key }

func (m *Member) joined() bool { return m != nil && m.Job != nil }

// Change alters the job's entry. A failure is only warned of: the change is
// kept, and made with the next update that succeeds.
func (m *Member) Change(change func(tx *Tx, j *state.Job)) {
	m.changes = append(m.changes, change)
	m.sync(false)
}

// Sync brings the entry and the member up to date with each other.
func (m *Member) Sync() { m.Change(func(*Tx, *state.Job) {}) }

// Measure has the driver asked now, for the job's usage.
func (m *Member) Measure() {
	m.sampleWanted = true
	m.tendProbe()
}

// Failing reports whether the last update failed.
func (m *Member) Failing() bool { return m.failing }

// Behind reports whether a change is still waiting to be made.
func (m *Member) Behind() bool { return len(m.changes) > 0 }

func (m *Member) sync(thorough bool) {
	m.wakeUp()
	_, err := m.q.apply(update{wait: LockWait, self: m, thorough: thorough, change: func(tx *Tx) error {
		for _, change := range m.changes {
			change(tx, m.entry)
		}
		if m.Correct != nil {
			m.Correct(tx, m.entry)
		}
		return nil
	}})
	m.failing = err != nil
	if m.failing {
		m.q.Complain(err)
	}
	m.arm()
}

// findEntry finds the job's entry, or puts it back.
func (m *Member) findEntry(tx *Tx) error {
	if !m.joined() {
		return nil
	}
	tx.Jobs = slices.DeleteFunc(tx.Jobs, m.outdated)
	m.entry = tx.Job(m.Job.Key)
	if m.entry == nil || m.entry.At != m.Job.At {
		m.putBack(tx)
	}
	j := m.entry
	j.Away = false
	// A sweep's offer stands until a run takes it up, so a prompt answer to it is not worth a write.
	if j.Phase != state.Offered || j.AnswerBy.Sub(tx.Now) < sched.AnswerTime*9/10 {
		j.AnswerBy = 0
	}
	switch {
	case j.Key == m.Job.Key && !m.filesGone():
		return nil
	case j.Key == m.Job.Key && m.leaseIsInPlace():
		// The task has this lease, and some of its processes may show in no other way.
		m.closeBell()
		return m.openBell(j.Key)
	}
	return m.makeFiles()
}

func (m *Member) leaseIsInPlace() bool {
	var info unix.Stat_t
	return unix.Fstat(m.lease, &info) == nil && info.Nlink > 0 && info.Ino == m.q.inodes(m.Job.Key)[0]
}

// outdated picks the job's entry if it is from an older state, such as one that was being
// written when the lock was removed. Only its keeper takes up an offer, or waits again.
func (m *Member) outdated(j *state.Job) bool {
	own := m.Job
	return j.At == own.At && j.Key == own.Key &&
		(j.Holds() != own.Holds() || j.Task != nil && own.Task != nil && j.Task.Started != own.Task.Started)
}

// standAside keeps a suspended job out of the plan.
func (m *Member) standAside() {
	if !m.joined() {
		return
	}
	m.entry.PausedByUser = m.PausedByUser
	switch {
	case m.entry.Holds():
	case m.PausedByUser:
		m.entry.Retract()
		m.entry.AnswerBy = 0
	case m.Suspended:
		m.entry.PassOver()
	}
}

func (m *Member) filesGone() bool {
	return m.bell == nil || m.inodes != m.q.inodes(m.Job.Key)
}

func (q *Queue) inodes(key state.Key) (numbers [2]uint64) {
	for i, name := range []string{leaseName(key), bellName(key)} {
		var info unix.Stat_t
		_ = unix.Fstatat(q.dir.Fd(), name, &info, unix.AT_SYMLINK_NOFOLLOW) // zero if it is not there
		numbers[i] = info.Ino
	}
	return numbers
}

func (m *Member) putBack(tx *Tx) {
	j := new(*m.Job)
	id, _ := j.Key.Split()
	tx.KnowID(id)
	tx.KnowID(m.State.LastID)
	if m.filesGone() {
		tx.Quiet = tx.Now.Add(rebuildTime) // so have the others', and nobody could ring them
	}
	if m.entry != nil {
		j.Key = state.NewKey(tx.NewID(0), 0) // the directory was lost, and a newcomer got our id
	}
	if tx.Declared == 0 && len(tx.GPUs) == 0 && m.State.Declared > 0 {
		_ = tx.Declare(m.State.Declared) // it holds until a reboot even if it cannot be stored
	}
	if len(tx.GPUs) == 0 {
		known := m.State.Clone()
		tx.GPUs, tx.View = known.GPUs, known.View
	}
	j.Retract()
	m.entry, m.putBackAt = j, tx.Now
	tx.Jobs = append(tx.Jobs, j)
}

// takeUp accepts an offer. A sweep does that through a run.
func (m *Member) takeUp(tx *Tx) {
	if m == nil || m.entry == nil || m.entry.Phase != state.Offered || m.entry.Sweep != nil {
		return
	}
	j := m.entry
	j.AtFront, j.NextSince, j.EvictedFor = false, 0, ""
	j.Task = &state.Task{Started: time.Now().UnixMilli(), Namespace: proc.PIDNamespace()}
	j.Task.For, _ = strconv.Atoi(os.Getenv(state.ForVariable)) // most jobs have none
	if j.Reserve {
		j.Enter(state.Reserved, "", tx.Now)
		return
	}
	j.Enter(state.Running, "", tx.Now)
	m.mark(marksOf(j))
}

func (m *Member) remember(tx *Tx) {
	if m == nil || m.entry == nil {
		return
	}
	m.Job, m.State, m.changes = m.entry, tx.State, nil
	m.planWake, m.suspects = tx.plan.Wake, len(tx.suspects) > 0
	for _, line := range sched.Intrusions(m.State, m.Job) {
		m.q.Warn(display.Text(line))
	}
	m.legacyChanged()
}

// Requeue gives the job's GPUs back and makes it wait again, for this share. steer may change its need.
func (m *Member) Requeue(front bool, memoryMiB int64, delay job.Delay, steer func(*state.Need)) {
	m.usageDue, m.usageGap = 0, 0
	m.Change(func(tx *Tx, j *state.Job) {
		tx.Unclaim(j, tx.Now) // while it still holds them, so that they count as just freed
		j.Enter(state.Waiting, "", tx.Now)
		tx.PutOff(j, delay)
		steer(&j.Need)
		j.AtFront, j.Yielded, j.Offloaded, j.EvictedFor, j.DependencyFailed = front, false, false, "", ""
		j.ReleasedBy = ""
		if len(j.Over) == 0 {
			j.MemoryMiB = memoryMiB
		}
		if !front {
			j.Ran = 0 // a retry has its whole time limit again
		}
		m.mark(0)
	})
}

// PutOff keeps a waiting job from starting for a while.
func (tx *Tx) PutOff(j *state.Job, delay job.Delay) {
	if delay.Length > 0 {
		j.NotBefore, j.Note = tx.Now.Add(delay.Length), delay.Why
		tx.Ring(tx.Watcher) // which wakes at the plan's deadlines
	}
}
