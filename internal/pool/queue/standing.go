package queue

import (
	"bytes"
	"cmp"
	"slices"

	"gpurun/internal/data/state"
	"gpurun/internal/sys/wire"
)

// Jobs put themselves back into a new state, but drains and reservations have no process.
// So the calendar has a copy of them. A drain lasts until it is released, and a reservation
// until its time or a reboot.

// saveStanding brings that copy up to date. No change has to think of it.
func (tx *Tx) saveStanding() {
	saved, now := tx.Calendar.Standing, tx.StandingNow()
	if bytes.Equal(wire.Marshal(nil, cmp.Or(saved, new(state.Standing))), wire.Marshal(nil, now)) {
		return
	}
	tx.Calendar.Standing = now
	if err := tx.SaveCalendar(); err != nil {
		tx.Calendar.Standing = saved // so that the next update tries again
		tx.warn(err.Error())
	}
}

// reloadStanding fills a new state from the calendar that has just been read.
func (tx *Tx) reloadStanding() {
	standing := tx.Calendar.Standing
	if standing == nil {
		return
	}
	for _, g := range tx.GPUs {
		g.Drain = nil // a keeper has brought it back from memory, and it may have been released since
	}
	standing.Drains, standing.Awaited = nil, append(standing.Awaited, standing.Drains...)
	if standing.Boot != tx.Boot {
		return
	}
	for _, saved := range standing.Reservations {
		if !plausible(saved) || saved.Phase != state.Reserved || saved.Task == nil || saved.Since > tx.Now {
			continue
		}
		id, _ := saved.Key.Split()
		tx.KnowID(id)
		if tx.Job(saved.Key) == nil {
			reservation := *saved
			reservation.GPUs = slices.Clone(saved.GPUs)
			tx.Jobs = append(tx.Jobs, &reservation)
			tx.expire(&reservation)
		}
	}
}

// awaitDrain has a GPU drained as soon as the state lists it.
func (tx *Tx) awaitDrain(key string, drain *state.Drain) {
	standing := cmp.Or(tx.Calendar.Standing, new(state.Standing))
	standing.Awaited = append(standing.Awaited, &state.DrainedGPU{Key: key, Name: key, Drain: drain})
	tx.Calendar.Standing = standing
}

// placeDrains drains the awaited GPUs that have turned up.
func (tx *Tx) placeDrains() {
	standing := tx.Calendar.Standing
	if standing == nil {
		return
	}
	var awaited []*state.DrainedGPU
	for _, d := range standing.Awaited {
		switch g := d.Find(tx.State); {
		case d.Drain == nil: // no gpurun wrote that
		case g == nil:
			awaited = append(awaited, d)
		default:
			g.Drain = cmp.Or(g.Drain, new(*d.Drain))
			standing.Drains = append(standing.Drains, d)
		}
	}
	standing.Awaited = awaited
}
