package queue

import (
	"gpurun/internal/data/state"
)

// A sweep's keeper takes up its offers in the update that makes them. So one
// run's end and the next one's start are one change of the state.

// mostRunsAtOnce bounds the time for which one update holds the lock.
const mostRunsAtOnce = 16

// startRun reports whether the member is a sweep that has just turned an offer into a run.
func (m *Member) startRun(tx *Tx) bool {
	if m == nil || m.TakeOffer == nil || m.entry == nil || m.entry.Phase != state.Offered || len(tx.runs) >= mostRunsAtOnce {
		return false
	}
	before := len(tx.runs)
	m.TakeOffer(tx)
	return len(tx.runs) > before
}

// An enlisted run is a member whose entry has yet to be written.
type enlisted struct {
	member *Member
	done   func(*Member)
}

// Enlist moves the offer of the sweep that makes the update to a run, whose keeper has this
// Queue. Unless it fails, done is called after the update: with nil, if that was not written.
func (q *Queue) Enlist(tx *Tx, key state.Key, info state.Info, serve func(Request), done func(*Member)) error {
	if err := tx.checkRoom(); err != nil {
		return err
	}
	sweep, m := tx.self.entry, q.newMember(serve)
	m.entry = &state.Job{Key: key, UID: sweep.UID, At: sweep.At, Need: sweep.Need, Info: info.Pack()}
	if err := m.makeFiles(); err != nil {
		m.abandon()
		return err
	}
	tx.StartRun(sweep, m.entry, tx.Now)
	m.takeUp(tx)
	m.showPresence()
	tx.runs = append(tx.runs, enlisted{m, done})
	return nil
}

// handOverRuns gives each run a state of its own, since it has a goroutine of its own.
func (tx *Tx) handOverRuns() {
	for _, run := range tx.runs {
		m := run.member
		m.State = tx.Clone()
		m.Job = m.State.Job(m.entry.Key)
		m.entry = m.Job
		m.arm()
		run.done(m)
	}
}

func (tx *Tx) abandonRuns() {
	for _, run := range tx.runs {
		run.member.abandon()
		run.done(nil)
	}
}
