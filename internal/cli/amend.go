package cli

import (
	"errors"
	"fmt"

	"gpurun/internal/backend/local"
	"gpurun/internal/pool/queue"
	"gpurun/internal/pool/state"
	"gpurun/internal/view/display"
)

func (c *call) amend(words []string) error {
	if !c.gave("priority") && !c.gave("time") {
		return errors.New("--amend needs something to change; add -P PRIORITY or -t TIME")
	}
	s, keys, err := c.lookUp(words, live)
	if err != nil {
		return err
	}
	policy, err := c.queue.ReadPolicy()
	if err == nil && c.gave("priority") {
		err = local.CheckPriority(policy, c.spec.Priority)
	}
	for i := 0; err == nil && i < len(keys); i++ {
		_, err = c.ownLive(s, keys[i])
	}
	if err != nil {
		return err
	}
	var argument, outcome string
	if c.gave("priority") {
		argument, outcome = fmt.Sprintf("priority=%d ", c.spec.Priority), fmt.Sprintf(", priority %d", c.spec.Priority)
	}
	if c.gave("time") {
		argument += fmt.Sprintf("limit=%d", int64(c.spec.Limit))
		if c.spec.Limit == 0 {
			outcome += ", no time limit"
		} else {
			outcome += ", a time limit of " + display.Duration(c.spec.Limit) + " in all"
		}
	}
	for _, key := range keys {
		switch {
		case s.Job(key).Phase != state.Reserved:
			_, err = c.queue.Ask(key, local.VerbAmend, argument, askPatience, false)
		case c.spec.Limit == 0 || c.gave("priority"):
			err = errors.New("a reservation has only its length to change; give -t TIME, counted from its start")
		case policy.Trusted && policy.MaxTime > 0 && c.spec.Limit > policy.MaxTime:
			err = fmt.Errorf("the machine policy's max_time is %s; ask for no more", display.Duration(policy.MaxTime))
		default:
			err = c.changeReservation(key, func(tx *queue.Tx, j *state.Job) {
				j.Limit = c.spec.Limit
				tx.Ring(tx.Watcher)
			})
		}
		if err != nil {
			c.fail(fmt.Errorf("job %s: %w", key, err))
		} else {
			c.tell("job %s now has%s", key, outcome[1:])
		}
	}
	return nil
}
