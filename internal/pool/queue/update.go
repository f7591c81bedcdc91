package queue

import (
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"gpurun/internal/data/history"
	"gpurun/internal/data/state"
	"gpurun/internal/pool/legacy"
	"gpurun/internal/pool/sched"
	"gpurun/internal/sys/sigaction"
	"gpurun/lockfile"
)

// Tx is one hold of the lock.
type Tx struct {
	*state.State
	Now state.Time

	q        *Queue
	self     *Member
	begun    bool // it has found no state, and has made a new one
	plan     sched.Decisions
	legacy   *legacy.File
	rings    []state.Key // still to be rung
	removed  []state.Key
	suspects []*state.Job
	lines    []history.Line
	warnings []string
	written  []func()
	runs     []enlisted
}

// An update says what to do under the lock.
type update struct {
	wait     time.Duration
	self     *Member
	thorough bool // check every job's lease, not only those that stand in the way
	change   func(*Tx) error
	gone     []string // the tags of jobs of which no process has been found
}

// Update makes a change, if there is one, and all that follows from it. If the
// lock is not had within wait, the error is Busy.
func (q *Queue) Update(wait time.Duration, change func(*Tx) error) (*state.State, error) {
	tx, err := q.apply(update{wait: wait, thorough: true, change: change})
	if err != nil {
		return nil, err
	}
	return tx.State, nil
}

// Insist is Update for as long as it takes to get the lock.
func (q *Queue) Insist(change func(*Tx) error) (*state.State, error) {
	s, err := q.Update(LockWait, change)
	for ; Busy(err); s, err = q.Update(LockWait, change) {
		q.Complain(err)
	}
	return s, err
}

// TakeID hands out an id for a job that has no entry yet. It is above those that
// the user has stored, in case the pool's files were lost.
func (q *Queue) TakeID(stored []int64) (id int64, err error) {
	_, err = q.Insist(func(tx *Tx) error {
		id = tx.NewID(slices.Max(append(stored, 0)))
		return nil
	})
	_ = q.SyncLastID() // NewID has warned of trouble with that file
	return id, err
}

func (q *Queue) apply(u update) (*Tx, error) {
	tx, err := q.transact(u)
	if err != nil {
		return nil, err
	}
	// Looking through /proc can be slow, so it is done between two holds.
	u.gone = q.departed(tx.suspects)
	if len(u.gone) > 0 {
		u.change = nil
		if again, err := q.transact(u); err == nil {
			return again, nil
		}
	}
	return tx, nil
}

func (q *Queue) transact(u update) (*Tx, error) {
	if q.PutOffCtrlZ {
		defer sigaction.PutOff(syscall.SIGTSTP)()
	}
	tx := &Tx{q: q, self: u.self}
	unlocked := sigaction.KeepGoing()
	err := lockfile.Update(q.file, u.wait, func(stored *state.Stored) (err error) {
		// Nothing that a stranger writes may take a keeper down, and its task with it.
		defer func() {
			if fault := recover(); fault != nil {
				err = fmt.Errorf("cannot use %s (%v); remove it, and jobs put themselves back", q.dir.Path(stateName), fault)
			}
		}()
		if err := tx.load(stored); err != nil {
			return err
		}
		if err := tx.self.findEntry(tx); err != nil {
			return err
		}
		tx.reap(u.thorough, u.gone)
		tx.awaitUnlisted()
		q.absorb(tx.State)
		if q.sample != nil {
			tx.ringStrays()
		}
		tx.readLegacy()
		tx.keepCalendar()
		defer tx.closeLegacy()
		if u.change != nil {
			if err := u.change(tx); err != nil {
				return err
			}
		}
		tx.keepCalendar() // which the change may have touched
		tx.self.standAside()
		if u.thorough {
			tx.checkVictims()
			tx.checkHead()
		}
		tx.planUntilSure()
		tx.self.showPresence()
		tx.saveStanding()
		tx.mirror()
		tx.enterOthers()
		tx.recordOutside()
		stored.State = tx.State
		return nil
	})
	unlocked()
	if err != nil {
		tx.abandonRuns()
	}
	q.past = nil
	if errors.Is(err, errNoPast) {
		q.past = q.recall()
		return q.transact(u)
	}
	q.driver.endTurn()
	for _, warning := range tx.warnings {
		q.Warn(warning)
	}
	if err != nil {
		return nil, q.explain(err)
	}
	q.policy, q.sample, q.rebuilt, q.heldFor = nil, nil, false, 0
	tx.self.remember(tx)
	tx.handOverRuns()
	tx.removeFiles()
	for _, followUp := range tx.written {
		followUp()
	}
	return tx, nil
}

// Ring wakes a job once the change is made.
func (tx *Tx) Ring(key state.Key) {
	if key != "" && !tx.self.is(key) && !slices.Contains(tx.rings, key) {
		tx.rings = append(tx.rings, key)
	}
}

func (tx *Tx) warn(message string) { tx.warnings = append(tx.warnings, message) }

// checkVictims finds out those that have stopped answering since they were asked to give way.
func (tx *Tx) checkVictims() {
	for _, j := range tx.Jobs {
		if j.EvictedFor != "" && !j.Yielded {
			tx.Ring(j.Key)
		}
	}
}

// ringStrays wakes the jobs that the driver shows on GPUs which are not theirs.
func (tx *Tx) ringStrays() {
	for _, g := range tx.GPUs {
		for _, p := range g.Processes {
			if !p.Claimed {
				tx.Ring(p.Job)
			}
		}
	}
}

// checkHead sees that GPUs are not kept for a job that will never take them. It
// has long to answer, since a head that is passed over must earn its GPUs again.
func (tx *Tx) checkHead() {
	const answerTime = 30 * time.Second
	if head := tx.Job(tx.Head); head != nil && tx.Keeping && !tx.self.is(head.Key) {
		tx.call(head, answerTime)
	}
}

// call rings a job, which is passed over unless it answers in time.
func (tx *Tx) call(j *state.Job, answerTime time.Duration) {
	if !j.Holds() {
		j.Call(tx.Now.Add(answerTime))
	}
	tx.Ring(j.Key)
}

// planUntilSure plans, and plans again for as long as a job that was counted on turns
// out to be dead or stopped.
func (tx *Tx) planUntilSure() {
	for again := true; again; {
		for more := true; more; {
			tx.decide()
			more = tx.self.startRun(tx)
		}
		tx.appoint()
		tx.callSampler()
		again = tx.ringAll()
	}
}

func (tx *Tx) decide() {
	tx.plan = sched.Plan(tx.State, tx.Now)
	tx.plan.Apply(tx.State, tx.Now)
	tx.self.takeUp(tx)
	for _, offer := range tx.plan.Offers {
		tx.Ring(offer.Job.Key)
	}
	for _, eviction := range tx.plan.Evictions {
		tx.Ring(eviction.Victim.Key)
	}
	for _, j := range slices.Concat(tx.plan.Resumed, tx.plan.Lapsed) {
		tx.Ring(j.Key)
	}
}

// ringAll reports whether ringing has changed the state.
func (tx *Tx) ringAll() (changed bool) {
	rings := tx.rings
	tx.rings = nil
	for _, key := range rings {
		answer := tx.q.ring(key)
		j := tx.Job(key)
		if answer == answers || j == nil || j.Phase == state.Reserved {
			continue
		}
		if answer == absent && !j.Holds() && tx.q.inspect(key).dead() {
			tx.lose(j)
			changed = true
		} else if awaited := !j.Holds() || j.Yielded || j.EvictedFor != ""; awaited && !j.Away {
			j.PassOver()
			if !j.Yielded {
				j.EvictedFor = "" // another has to give way
			}
			changed = true
		}
	}
	return changed
}

func mayWatch(j *state.Job) bool {
	return j != nil && !j.Away && (j.Waits() || j.Sweep != nil && !j.Holds())
}

// appoint fills the two posts. The newest waiters get them, and keep them until
// they start: they are the last to, so a post seldom changes hands, and the
// watcher's probe of the driver stays open.
func (tx *Tx) appoint() {
	if !mayWatch(tx.Job(tx.Deputy)) {
		tx.Deputy = ""
	}
	if !mayWatch(tx.Job(tx.Watcher)) {
		tx.Watcher = ""
		tx.fill(&tx.Watcher)
	}
	if tx.Deputy == "" || tx.Deputy == tx.Watcher {
		tx.Deputy = ""
		tx.fill(&tx.Deputy)
	}
}

func (tx *Tx) fill(post *state.Key) {
	for _, j := range slices.Backward(tx.Jobs) {
		if mayWatch(j) && j.Key != tx.Watcher {
			*post = j.Key
			tx.Ring(j.Key)
			return
		}
	}
}

// callSampler gets the driver asked for the jobs that wait only for that.
func (tx *Tx) callSampler() {
	for _, j := range tx.plan.Unsampled {
		sampler := tx.Job(tx.Watcher)
		if sampler == nil || sampler.View != j.View {
			sampler = j
		}
		if tx.self.is(sampler.Key) {
			tx.self.sampleWanted = true
		} else if !sampler.Away {
			tx.call(sampler, sched.AnswerTime)
		}
	}
}
