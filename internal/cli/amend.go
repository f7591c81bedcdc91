package cli

import (
	"errors"
	"fmt"
	"os"
	"time"

	"gpurun/internal/backend/local"
	"gpurun/internal/data/state"
	"gpurun/internal/job"
	"gpurun/internal/pool/queue"
	"gpurun/internal/pool/sched"
	"gpurun/internal/text/display"
)

func (c *call) amend(words []string) error {
	if !c.gave("priority") && !c.gave("time") && !c.gave("max-parallel") {
		return errors.New("--amend needs something to change; add -P PRIORITY, -t TIME or --max-parallel N")
	}
	keys, err := c.findStarted(words)
	if err != nil {
		return err
	}
	policy, err := c.jobs.Queue.ReadPolicy()
	if err == nil && c.gave("priority") {
		err = local.CheckPriority(policy, c.spec.Priority)
	}
	if err != nil {
		return err
	}
	action, outcome := job.Action{Verb: job.VerbAmend}, ""
	if c.gave("priority") {
		action.Priority, outcome = &c.spec.Priority, fmt.Sprintf(", priority %d", c.spec.Priority)
	}
	if c.gave("max-parallel") {
		action.MaxParallel = &c.spec.MaxParallel
		outcome += ", at most " + display.Count(c.spec.MaxParallel, "run") + " at once"
	}
	if c.gave("time") {
		action.Limit = &c.spec.Limit
		if c.spec.Limit == 0 {
			outcome += ", no time limit"
		} else {
			outcome += ", a time limit of " + display.Duration(c.spec.Limit) + " in all"
		}
	}
	for _, key := range keys {
		overrun, err := c.bookingsOverrun(key, action)
		if err == nil {
			_, err = c.jobs.Ask(key, action)
		}
		if err != nil {
			c.fail(fmt.Errorf("job %s: %w", key, err))
			continue
		}
		c.tell("job %s now has%s", key, outcome[1:])
		for _, prospect := range overrun {
			c.say("warning: it may now run into " + describeBooking(prospect))
		}
	}
	return nil
}

// bookingsOverrun lists the bookings that a new time limit would let a job run into, which only root may allow.
func (c *call) bookingsOverrun(key state.Key, amend job.Action) ([]*sched.Prospect, error) {
	if amend.Limit == nil {
		return nil, nil
	}
	s, err := c.snapshot()
	if err != nil {
		return nil, err
	}
	overrun := sched.RunInto(s, queue.Now(), key, *amend.Limit)
	if len(overrun) == 0 || os.Geteuid() == 0 {
		return overrun, nil
	}
	return nil, fmt.Errorf("it would run into %s; give a limit that ends before then, or ask root",
		describeBooking(overrun[0]))
}

func describeBooking(prospect *sched.Prospect) string {
	return fmt.Sprintf("booking %s of %s, from %s",
		prospect.Booking.Key, display.User(prospect.Booking.UID),
		display.Clock(time.UnixMilli(prospect.From), time.Now()))
}
