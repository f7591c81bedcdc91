package queue

import (
	"cmp"
	"errors"
	"time"

	"gpurun/internal/data/state"
)

// impatience lets a view that is asked again and again go on without a driver that hangs.
type impatience struct {
	answer  chan *sample // to the question that is open, if one is
	asked   state.Time
	failure error // of the last answer
	heard   bool  // there has been one
}

const (
	driverWait    = time.Second     // for the answer to each question
	driverOverdue = 5 * time.Second // a healthy driver may take less than this to wake
)

var errDriverSilent = errors.New("the GPU driver has not answered yet, so what is shown of the GPUs may be out of date")

// BeImpatient has Survey wait only a moment for the driver. A late answer serves the next call.
func (q *Queue) BeImpatient() { q.driver.impatience = cmp.Or(q.driver.impatience, new(impatience)) }

func (q *Queue) surveyImpatiently() error {
	i := q.driver.impatience
	if len(i.answer) > 0 {
		q.hear(<-i.answer)
	}
	if i.answer == nil && q.View() != "" {
		s, _ := q.Peek()
		ask, answer := q.sampler(cmp.Or(s, new(state.State)), 5*time.Second), make(chan *sample, 1)
		i.answer, i.asked = answer, Now()
		go func() { answer <- ask() }()
	}
	select {
	case sample := <-i.answer:
		q.hear(sample)
	case <-time.After(driverWait - Now().Sub(i.asked)):
	}
	if i.answer != nil && i.failure == nil && (!i.heard || Now().Sub(i.asked) > driverOverdue) {
		return errDriverSilent
	}
	return i.failure
}

func (q *Queue) hear(answer *sample) {
	i := q.driver.impatience
	i.answer = nil
	if Now().Sub(i.asked) > DriverLimit()+driverOverdue {
		return // nobody has looked since
	}
	s, _ := q.Peek()
	i.failure, i.heard = q.keep(answer, cmp.Or(s, new(state.State))), true
}
