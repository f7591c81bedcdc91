package queue

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"gpurun/internal/data/state"
	"gpurun/internal/sys/wire"
)

const calendarName = "calendar.json"

// Nobody need be there when an appointment falls due: whoever next changes the
// state sees to it first.
func (tx *Tx) keepCalendar() {
	if tx.Calendar == nil {
		tx.loadCalendar()
	}
	c, changed := tx.Calendar, false
	c.Appointments = slices.DeleteFunc(c.Appointments, func(a *state.Appointment) bool {
		// The time of day can be set, and a reboot starts the state's clock again.
		if begin := tx.beginning(a); begin.Sub(a.Begin).Abs() > time.Second || a.Begin == 0 {
			a.Begin = begin
		}
		over, amended := tx.attend(a)
		changed = changed || over || amended
		return over
	})
	tx.placeDrains()
	if changed {
		if err := tx.SaveCalendar(); err != nil {
			tx.warn(err.Error())
		}
	}
}

// beginning is when an appointment falls due, by the state's clock.
func (tx *Tx) beginning(a *state.Appointment) state.Time {
	return tx.Now.Add(time.Until(time.UnixMilli(a.From)))
}

// plausible refuses a job in the calendar that the state could not be read with.
func plausible(j *state.Job) bool { return j.Key.Valid() && j.Num >= 0 && j.Num <= state.MaxGPUs }

func wellFormed(a *state.Appointment) bool {
	if a.Booking != nil {
		return plausible(a.Booking)
	}
	return a.Drain != nil && len(a.GPUs) > 0
}

func (tx *Tx) attend(a *state.Appointment) (over, amended bool) {
	switch {
	case !wellFormed(a):
		return true, false
	case tx.Now < a.Begin || len(tx.GPUs) == 0:
		return false, false
	case a.Booking == nil:
		for _, key := range a.GPUs {
			tx.awaitDrain(key, a.Drain)
		}
		return true, false
	case !a.Opened && tx.Job(a.Booking.Key) == nil:
		tx.Open(a)
		tx.expire(tx.Job(a.Booking.Key))
	}
	entry := tx.Job(a.Booking.Key)
	if entry == nil {
		return true, false
	}
	amended = entry.Limit != a.Booking.Limit || entry.Num != a.Booking.Num
	a.Opened, a.Booking.Limit, a.Booking.Num = true, entry.Limit, entry.Num
	return false, amended
}

func (tx *Tx) loadCalendar() {
	tx.Calendar = new(state.Calendar)
	dir, err := tx.q.Lasting()
	var data []byte
	if err == nil {
		data, err = dir.ReadFile(calendarName, 8<<20)
	}
	if err == nil {
		err = wire.Unmarshal(string(data), tx.Calendar)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) && dir != nil {
		aside, _ := dir.SetAside(calendarName) // if it stays, it is written over
		tx.warn(fmt.Sprintf("the calendar is damaged (%v) and is kept as %s; bookings and drains may be lost", err, aside))
	}
	for _, a := range tx.Calendar.Appointments {
		a.Opened, a.Begin = false, 0
		if a.Booking != nil {
			id, _ := a.Booking.Key.Split()
			tx.KnowID(id)
		}
	}
	tx.reloadStanding()
}

// SaveCalendar stores the calendar where a reboot leaves it, and has the watcher look at it.
func (tx *Tx) SaveCalendar() error {
	tx.Ring(tx.Watcher)
	dir, err := tx.q.Lasting()
	if err == nil {
		err = dir.Replace(calendarName, append(wire.Marshal(nil, tx.Calendar), '\n'))
	}
	if err != nil {
		return fmt.Errorf("cannot store the calendar: %w", err)
	}
	tx.written = append(tx.written, func() {
		if file, err := dir.OpenFile(calendarName, os.O_RDONLY); err == nil {
			_ = errors.Join(file.Sync(), file.Close()) // only a power cut could tell
		}
	})
	return nil
}

// Arrange adds to the calendar.
func (tx *Tx) Arrange(a *state.Appointment) error {
	const most = 1000
	if len(tx.Calendar.Appointments) >= most {
		return fmt.Errorf("the calendar is full, with %d bookings and drains; cancel some", most)
	}
	a.Begin = tx.beginning(a)
	tx.Calendar.Appointments = append(tx.Calendar.Appointments, a)
	return nil
}
