package cli

import (
	"errors"
	"fmt"

	"gpurun/internal/backend/local"
	"gpurun/internal/job"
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
		if _, err := c.jobs.Ask(key, action); err != nil {
			c.fail(fmt.Errorf("job %s: %w", key, err))
		} else {
			c.tell("job %s now has%s", key, outcome[1:])
		}
	}
	return nil
}
