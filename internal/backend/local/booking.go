package local

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"gpurun/internal/data/history"
	"gpurun/internal/data/state"
	"gpurun/internal/job"
	"gpurun/internal/pool/queue"
	"gpurun/internal/pool/sched"
	"gpurun/internal/text/display"
)

// Neither a reservation nor a booking has a keeper. What one would do is done here, under the lock.

// Book promises a user GPUs from a time on, and says what they should know.
func (b *Backend) Book(spec *job.Spec, uid int, from time.Time) (id int64, notices []string, err error) {
	policy, err := b.Queue.ReadPolicy()
	if err == nil || !policy.Trusted {
		_, err = obey(spec, policy)
	}
	if err != nil {
		return 0, nil, err
	}
	b.Queue.Acquaint()
	defer b.Queue.CloseProbe()
	spec.Submitted = time.Now().UnixMilli()
	var num int
	s, err := b.Queue.Insist(func(tx *queue.Tx) error {
		admitted, err := admit(b.Queue, tx.State, spec, nil)
		if err != nil {
			return err
		}
		booking := &state.Job{
			Key: state.NewKey(tx.LastID+1, 0), UID: uid, At: tx.Now, Need: *admitted.Need, Info: spec.Info().Pack(),
		}
		booking.SetByRoot = uid != os.Geteuid()
		appointment := &state.Appointment{From: from.UnixMilli(), Booking: booking}
		if err := checkOverlap(tx, appointment, policy.For(uid, from).MaxGPUsPerUser); err != nil {
			return err
		}
		if err := keepable(tx, func() error { return tx.Arrange(appointment) }); err != nil {
			return err
		}
		id, num = tx.NewID(0), booking.Num
		return tx.SaveCalendar()
	})
	if err != nil {
		return 0, nil, err
	}
	now := time.Now()
	begins, ends := display.Moment(from, now), display.Clock(from.Add(spec.Limit), now)
	notices = append(notices, fmt.Sprintf("job %d books %s for %s from %s to %s; "+
		"call it off with gpurun --cancel %[1]d",
		id, display.Count(num, "GPU"), display.User(uid), begins, ends))
	if prospect := sched.Prospects(s, queue.Now())[state.NewKey(id, 0)]; prospect != nil && prospect.Trouble() != "" {
		notices = append(notices, "warning: as things stand it "+prospect.Trouble()+
			". No job is stopped for it, and it takes the first GPUs that come free")
	}
	return id, notices, nil
}

// checkOverlap holds a user's bookings together to their limit.
func checkOverlap(tx *queue.Tx, a *state.Appointment, limit int) error {
	total := a.Booking.Num
	for _, other := range tx.Appointments() {
		if other != a && other.Booking != nil && other.Booking.UID == a.Booking.UID && other.Overlaps(a) {
			total += other.Booking.Num
		}
	}
	if limit > 0 && total > limit && os.Geteuid() != 0 {
		return fmt.Errorf("you would have booked %s at once, and the machine policy allows you %d; "+
			"ask root to book for you", display.Count(total, "GPU"), limit)
	}
	return nil
}

// keepable refuses a change that leaves the bookings short of more GPUs than they were.
func keepable(tx *queue.Tx, change func() error) error {
	shortfall := func() (gpus int) {
		for _, prospect := range sched.Prospects(tx.State, tx.Now) {
			gpus += prospect.Missing + prospect.Taken
		}
		return gpus
	}
	before := shortfall()
	if err := change(); err != nil {
		return err
	}
	if missing := shortfall() - before; missing > 0 {
		return fmt.Errorf("that booking cannot be kept: other bookings, reservations and drains leave it %s short; "+
			"see gpurun --status, and choose another time or fewer GPUs",
			display.Count(missing, "GPU"))
	}
	return nil
}

func (b *Backend) changeReservation(key state.Key, amend job.Action) error {
	verb := amend.Verb
	policy, _ := b.Queue.ReadPolicy() // as much of it as is good
	policy = policy.For(os.Geteuid(), time.Now())
	limit, reason, root := *cmp.Or(amend.Limit, new(time.Duration)), "by "+display.User(os.Geteuid()), os.Geteuid() == 0
	switch {
	case verb == job.VerbCancel:
	case verb != job.VerbAmend:
		return fmt.Errorf("job %s is a reservation, so there is no task to %s", key, verb)
	case limit == 0 || amend.Priority != nil || amend.MaxParallel != nil:
		return errors.New("only the length of a reservation can be changed; give -t TIME, counted from its start")
	case policy.Trusted && policy.MaxTime > 0 && limit > policy.MaxTime && !root:
		return fmt.Errorf("the machine policy's max_time is %s; ask for no more", display.Duration(policy.MaxTime))
	}
	_, err := b.Queue.Insist(func(tx *queue.Tx) error {
		j, coming := tx.Job(key), tx.Coming(key)
		switch {
		case coming != nil:
			j = coming.Booking
		case j == nil || j.Phase != state.Reserved:
			return nil
		}
		if verb == job.VerbCancel {
			tx.End(j, queue.LineOf(tx.State, j, history.Cancelled, reason))
			calledOff := func(a *state.Appointment) bool { return a == coming }
			tx.Calendar.Appointments = slices.DeleteFunc(tx.Appointments(), calledOff)
		} else if err := lengthen(tx, j, limit, root); err != nil {
			return err
		}
		tx.Ring(tx.Watcher)
		if coming == nil && !j.Booked {
			return nil
		}
		return tx.SaveCalendar()
	})
	return err
}

func lengthen(tx *queue.Tx, j *state.Job, limit time.Duration, root bool) error {
	if j.SetByRoot && !root && limit > j.Limit {
		return fmt.Errorf("root has set its length to %s; ask root for more", display.Duration(j.Limit))
	}
	j.SetByRoot = j.SetByRoot || root && j.UID != 0
	return keepable(tx, func() error {
		for _, a := range tx.Appointments() {
			if a.Booking != nil && a.Booking.Key == j.Key {
				a.Booking.Limit = limit
			}
		}
		j.Limit = limit
		return nil
	})
}
