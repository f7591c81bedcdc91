package queue

import (
	"cmp"
	"fmt"

	"gpurun/internal/data/history"
	"gpurun/internal/data/state"
	"gpurun/internal/job"
)

// Leave records the job's end and gives its GPUs back. It cannot fail: if the
// state cannot be changed, the lease tells the next process that can.
func (m *Member) Leave(record history.Line) (recorded bool) {
	err := m.q.Enter(record)
	m.Withdraw(job.Failure(record))
	if err != nil {
		m.q.Warn(err.Error())
	}
	return err == nil
}

// Withdraw is Leave with no line in the history.
func (m *Member) Withdraw(failure string) {
	defer m.Close()
	if failure == "" {
		m.mark(ended | succeeded)
	} else {
		m.mark(ended) // which cannot tell those who run after it how it failed
	}
	if failure == "" && m.relieved() {
		return
	}
	own := m.Job
	m.wakeUp()
	_, err := m.q.apply(update{wait: 3 * LockWait, change: func(tx *Tx) error {
		if j := tx.Job(own.Key); j != nil && j.At == own.At {
			tx.remove(j, failure) // the lease's mark has not done it
		}
		if sweep := tx.Job(own.Key.Sweep()); sweep != nil && tx.q.inspect(sweep.Key).dead() {
			tx.Ring(sweep.Key) // if its keeper has died, it ends with its last run
		}
		return nil
	}})
	if err != nil {
		m.q.Complain(fmt.Errorf("%w; the job's GPUs are free all the same", err))
	}
}

// relieved has the job that must act next take this one out, so that a hand-off is
// one update and not two. Any update does that to a holder whose lease says that it has ended.
// The next job is sure to make an update, unless it has ended too; and then it has passed the duty on.
func (m *Member) relieved() bool {
	key := m.State.Head
	if key != "" && m.Job.View != "" {
		key = m.State.Watcher // the driver is asked first
	}
	next := m.State.Job(cmp.Or(m.Job.Key.Sweep(), key))
	return m.Job.Holds() && modeOf(m.lease) != 0 &&
		next != nil && !next.Reserve && m.q.Alive(next.Key) && m.q.ring(next.Key) == answers
}

// Close lets go of the job without taking it out, as a reservation needs.
func (m *Member) Close() {
	if m.Job.Phase == state.Reserved {
		m.q.removeFiles(m.Job.Key)
	}
	m.standDown()
	m.closeFiles()
	close(m.left)
}
