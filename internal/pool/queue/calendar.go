package queue

import (
	"cmp"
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

// clockSetBy is how long after a boot the time of day may still be the hardware's, and hours off.
const clockSetBy = state.Time(10 * time.Minute)

// Nobody need be there when an appointment falls due: whoever next changes the
// state sees to it first.
func (tx *Tx) keepCalendar() {
	if tx.Calendar == nil {
		tx.loadCalendar()
	}
	c, changed := tx.Calendar, false
	all := slices.Concat(c.Appointments, c.Doubted)
	c.Appointments, c.Doubted = nil, nil
	now := readClocks()
	for _, a := range all {
		if !wellFormed(a) {
			changed = true
			continue
		}
		a.Begin = now.follow(a.Begin, a.From)
		a.FirstBegin = cmp.Or(a.FirstBegin, a.Begin)
		if tx.inDoubt(a) {
			c.Doubted = append(c.Doubted, a)
			continue
		}
		over, amended := tx.attend(a)
		changed = changed || over || amended
		if !over {
			c.Appointments = append(c.Appointments, a)
		}
	}
	tx.placeDrains()
	tx.putOffEarlyJobs(now)
	if changed {
		if err := tx.SaveCalendar(); err != nil {
			tx.warn(err.Error())
		}
	}
}

// clocks is one moment by the state's clock and by the time of day.
type clocks struct {
	state state.Time
	wall  time.Time
}

func readClocks() clocks { return clocks{Now(), time.Now()} }

// follow gives a time of day by the state's clock, of which known is the last reckoning, or 0.
// The time of day can be set, and a reboot starts the state's clock again.
func (c clocks) follow(known state.Time, unixMilli int64) state.Time {
	const far = 150 * 365 * 24 * time.Hour // leaves room to add a booking's length
	t := c.state.Add(min(max(time.UnixMilli(unixMilli).Sub(c.wall), -far), far))
	if known != 0 && t.Sub(known).Abs() <= time.Second {
		return known
	}
	return t
}

// inDoubt reports whether a booking has been missed only by a time of day that may be wrong.
func (tx *Tx) inDoubt(a *state.Appointment) bool {
	missed := a.Booking != nil && !a.Opened && tx.Job(a.Booking.Key) == nil && a.End() <= tx.Now
	return missed && tx.Now < max(a.FirstBegin.Add(a.Booking.Limit), clockSetBy)
}

// putOffEarlyJobs keeps each job with --at from starting before its time.
func (tx *Tx) putOffEarlyJobs(now clocks) {
	for _, j := range tx.Jobs {
		switch {
		case j.StartAt == 0 || j.Holds():
		case j.StartAt > now.wall.UnixMilli():
			j.Retract()
			j.NotBefore, j.Note = max(now.follow(j.NotBefore, j.StartAt), tx.Now+1), ""
		case j.Note == "": // or it is put off for another reason
			j.NotBefore = 0
		}
	}
}

// plausible refuses a job in the calendar that the state could not be read with.
func plausible(j *state.Job) bool { return j.Key.Valid() && j.Num >= 0 && j.Num <= state.MaxGPUs }

func wellFormed(a *state.Appointment) bool {
	if a.Booking != nil {
		return plausible(a.Booking)
	}
	return a.Drain != nil && len(a.GPUs) > 0 && !a.Opened
}

func (tx *Tx) attend(a *state.Appointment) (over, amended bool) {
	switch {
	case a.Opened && tx.Now < a.Begin && tx.Job(a.Booking.Key) != nil:
		tx.Close(a, tx.Now) // the time of day has been set back
		return false, false
	case !a.Opened && (tx.Now < a.Begin || len(tx.GPUs) == 0):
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
	for _, a := range slices.Concat(tx.Calendar.Appointments, tx.Calendar.Doubted) {
		a.Opened, a.Begin, a.FirstBegin = false, 0, 0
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
	a.Begin = readClocks().follow(0, a.From)
	tx.Calendar.Appointments = append(tx.Calendar.Appointments, a)
	return nil
}
