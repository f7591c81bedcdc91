package queue

import (
	"os"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/data/state"
	"gpurun/internal/job"
)

// Timers only sample the driver and catch faults. No hand-off waits for one.
const (
	holderTick  = 1500 * time.Millisecond // a running job checks that its files are there
	watcherTick = 2 * time.Second
	quickTick   = 100 * time.Millisecond
	maxBackstop = 2 * time.Minute

	thoroughEvery = 10 * time.Second // the watcher checks every lease
	staleSample   = 3 * watcherTick  // another waiter steps in
	usageEvery    = 30 * time.Second // running jobs share a sample
)

// duties is what a member does for the queue while it waits or runs.
type duties struct {
	timer   *time.Timer
	rung    atomic.Bool
	watches map[string]*os.File // by tag
	changes []func(*Tx, *state.Job)
	mayDoze bool
	doze    *doze

	presence presence

	planWake  state.Time
	suspects  bool
	failing   bool
	backoff   time.Duration
	thorough  state.Time
	putBackAt state.Time
	usageDue  state.Time
	usageGap  time.Duration
	legacy    unix.Timespec

	sampleWanted bool
	sampling     bool
	blind        bool // it has tried the driver since that began to fail
	sampled      atomic.Pointer[sample]
}

func (m *Member) rouse() {
	m.rung.Store(true)
	m.tick()
}

func (m *Member) tick() {
	select {
	case m.wake <- struct{}{}:
	default:
	}
}

func (m *Member) watcher() bool { return m.State.Watcher == m.Job.Key }

// Attend does what is due. Afterwards Job may have changed.
func (m *Member) Attend() {
	rung, now := m.rung.Swap(false), Now()
	if sample := m.sampled.Swap(nil); sample != nil {
		m.sampling, rung = false, true
		m.accept(sample)
	}
	waits := !m.Job.Holds() || m.Job.Yielded
	if !waits && !rung && !m.needsCare(now) {
		m.timer.Reset(holderTick)
		return
	}
	if !rung && m.drowsy() {
		m.fallAsleep()
		return
	}
	if !rung && m.doze != nil && m.maySleepOn() {
		m.doze.glances--
		m.timer.Reset(m.doze.backstop)
		return
	}
	thorough := m.watcher() && now.Sub(m.thorough) >= thoroughEvery
	if thorough {
		m.thorough = now
	}
	if m.watcher() && !rung {
		_, _ = m.q.ReadPolicy() // a bad policy is named to those who submit; the last good one stands
	}
	m.sync(thorough)
	if m.watcher() && !rung && !m.failing {
		m.showWatch()
	}
	if !rung && m.Job.View != "" && !m.failing {
		m.sampleWanted = m.sampleWanted || m.sampleDue(now)
		m.arm()
	}
	if m.putBackAt != 0 && now.Sub(m.putBackAt) > rebuildTime {
		m.putBackAt = 0
		m.recheckDependencies()
	}
}

// accept has a sample put in the state. A failure may be the asker's own, such as a
// wrong library on its path. So the first one has other waiters try, and one that
// gets an answer takes over the watch.
func (m *Member) accept(sm *sample) {
	m.blind = sm.err != nil
	if m.blind && m.Job.Holds() && !m.Job.Yielded {
		return // it asked only for its own figures
	}
	m.q.sample = sm
	agreesWithState := m.blind == (m.State.DriverError != "")
	if m.Job.View != m.State.View || agreesWithState {
		return
	}
	m.changes = append(m.changes, func(tx *Tx, own *state.Job) {
		if sm.err == nil && mayWatch(own) {
			tx.Ring(tx.Watcher)
			tx.Watcher = own.Key
		}
		asked := map[int]bool{}
		for _, j := range tx.Jobs {
			if sm.err != nil && j != own && mayWatch(j) && !asked[j.UID] {
				asked[j.UID] = true
				tx.Ring(j.Key)
			}
		}
	})
}

// needsCare reports whether a running job has cause to take the lock.
func (m *Member) needsCare(now state.Time) bool {
	stateLost := m.filesGone() || m.q.statState().Size == 0 || m.q.dir.Gone()
	usageDue := m.Job.View != "" && len(m.Job.GPUs) > 0 && now >= m.usageDue
	legacyChanged := m.legacyChanged()
	return m.failing || stateLost || legacyChanged || usageDue
}

func (q *Queue) statState() (info unix.Stat_t) {
	_ = unix.Fstatat(q.dir.Fd(), stateName, &info, unix.AT_SYMLINK_NOFOLLOW) // zero if it is not there
	return info
}

// legacyChanged reports whether the older scheduler has written its file since
// the last call. It may have wiped our mirror.
func (m *Member) legacyChanged() bool {
	var info unix.Stat_t
	_ = unix.Lstat(m.q.Paths.Legacy, &info) // zero if there is none
	changed := info.Mtim != m.legacy
	m.legacy = info.Mtim
	return changed
}

func (m *Member) sampleDue(now state.Time) bool {
	gpus, age := m.State.GPUs, staleSample
	switch {
	case m.watcher():
		return true
	case m.Job.Holds() && !m.Job.Yielded:
		// Another's sample will do, if it is younger than the job's own last one.
		gpus, age = m.State.Claimed(m.Job), max(m.usageGap, holderTick)*3/4
		// Often at first, so that a short job has figures too.
		m.usageGap = min(max(now.Sub(m.Job.Since)/2, watcherTick), usageEvery)
		m.usageDue = now.Add(m.usageGap)
	}
	return slices.ContainsFunc(gpus, func(g *state.GPU) bool {
		return g.Sampled != 0 && m.Job.Allows(g) && now.Sub(g.Sampled) > age
	})
}

// recheckDependencies looks up those that ended while the job was out of the state.
func (m *Member) recheckDependencies() {
	for _, key := range slices.Concat(m.Job.After, m.Job.AfterAny) {
		if m.State.Job(key) != nil || m.q.Alive(key) {
			continue
		}
		record, found := m.q.Ended(key)
		if !found {
			m.putBackAt = Now() // it may yet come back
			continue
		}
		m.Change(func(tx *Tx, _ *state.Job) { tx.Announce(key, job.Failure(record)) })
	}
}

// arm sets up the next wake-up.
func (m *Member) arm() {
	m.watchLeases()
	m.tendProbe()
	if wait := m.nextWait(Now()); m.timer == nil {
		m.timer = time.AfterFunc(wait, m.tick)
	} else {
		m.timer.Reset(wait)
	}
}

func (m *Member) nextWait(now state.Time) time.Duration {
	switch {
	case m.failing || m.State.LegacyBusy != 0 && m.watcher():
		return 2 * quickTick
	case m.Job.Holds() && !m.Job.Yielded:
		return holderTick
	case m.drowsy():
		return dozeAfter
	case !m.watcher():
		return m.backstop()
	}
	wait := watcherTick
	if m.planWake != 0 {
		wait = min(wait, max(m.planWake.Sub(now), time.Millisecond))
	}
	// A job whose lease is dead may be in its last moments, and the driver may
	// take a moment to free a job's memory.
	if m.suspects {
		m.backoff = min(2*m.backoff+2*time.Millisecond, 5*quickTick)
		wait = min(wait, m.backoff)
	} else {
		m.backoff = 0
	}
	if slices.ContainsFunc(m.State.GPUs, func(g *state.GPU) bool { return g.Outside && now.Sub(g.Freed) < watcherTick }) {
		wait = min(wait, quickTick)
	}
	return wait
}

// backstop is how long a waiter other than the watcher sleeps unrung.
func (m *Member) backstop() time.Duration {
	if m.State.Deputy == m.Job.Key || m.Job.Yielded {
		return watcherTick
	}
	return min(watcherTick*time.Duration(slices.Index(m.State.Jobs, m.Job)+1), maxBackstop)
}

// watchLeases makes a crash wake the member that has to deal with it.
func (m *Member) watchLeases() {
	wanted := map[string]state.Key{}
	if watcher := m.watcher(); watcher || m.State.Deputy == m.Job.Key {
		for _, j := range m.State.Jobs {
			inOthersWay := j.Phase != state.Waiting || len(j.Over) > 0
			if j != m.Job && (j.Key == m.State.Watcher || watcher && inOthersWay) {
				wanted[j.Tag()] = j.Key
			}
		}
	}
	for tag, watch := range m.watches {
		if wanted[tag] == "" {
			watch.Close()
			delete(m.watches, tag)
		}
	}
	for tag, key := range wanted {
		if m.watches == nil {
			m.watches = map[string]*os.File{}
		}
		if m.watches[tag] != nil {
			continue
		}
		if watch := m.q.watchLease(key, m.rouse); watch != nil {
			m.watches[tag] = watch
		} else if m.State.Job(key).Phase != state.Reserved {
			m.suspects = true
		}
	}
}

// tendProbe samples in the background, so that a hanging driver delays no
// signal. Only the watcher keeps its probe open.
func (m *Member) tendProbe() {
	failed := m.State.DriverError != ""
	m.blind = m.blind && failed
	needsProbe := m.watcher() && m.q.driver.probe == nil && !failed
	secondOpinion := failed && !m.blind && !m.failing && m.Job.View == m.State.View && mayWatch(m.Job)
	switch {
	case m.sampling || m.Job.View == "":
	case m.sampleWanted || needsProbe || secondOpinion:
		m.sampling, m.sampleWanted = true, false
		take := m.q.sampler(m.State, time.Minute)
		go func() {
			m.sampled.Store(take())
			m.tick()
		}()
	case !m.watcher():
		m.q.CloseProbe()
	}
}

func (m *Member) standDown() {
	m.timer.Stop()
	m.presence.hide()
	for _, watch := range m.watches {
		watch.Close()
	}
	m.q.CloseProbe()
}
