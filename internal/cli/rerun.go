package cli

import (
	"fmt"
	"os"

	"gpurun/internal/backend/local"
	"gpurun/internal/pool/state"
	"gpurun/status"
)

func (c *call) rerun(words []string) error {
	s, keys, err := c.lookUp(words, ended)
	if err != nil {
		return err
	}
	specs := make([]*local.Spec, len(keys))
	for i, key := range keys {
		if specs[i], err = c.again(s, key); err != nil {
			return err
		}
	}
	ids := []int64{}
	for i, spec := range specs {
		id, err := c.submit(spec)
		if err != nil {
			c.fail(fmt.Errorf("job %s: %w", keys[i], err))
			continue
		}
		// It has been started over, so a restore must not run it a second time.
		if old, run := keys[i].Split(); run == 0 {
			if err := c.store().SetPending(old, false); err != nil {
				c.say("warning: " + err.Error())
			}
		}
		if ids = append(ids, id); !c.json {
			if err := c.print(fmt.Sprintln(id)); err != nil {
				return err
			}
		}
	}
	if c.json {
		return c.printJSON(map[string]any{"version": status.Version, "ids": ids})
	}
	return nil
}

func (c *call) again(s *state.State, key state.Key) (*local.Spec, error) {
	if s.Job(key) != nil || c.toCome(s, key) {
		return nil, fmt.Errorf("job %s has not ended; wait for it, or cancel it first", key)
	}
	record, err := c.outcome(key)
	switch {
	case err != nil:
		return nil, err
	case record.UID != os.Geteuid():
		return nil, fmt.Errorf("job %s is not yours; only its owner can run it again", key)
	case record.Reservation:
		return nil, fmt.Errorf("job %s was a reservation; make a new one with --reserve", key)
	}
	spec, err := local.Again(c.store(), c.queue, key)
	if err == nil && spec.Sweep == "" {
		err = spec.CheckProgram(spec.Args[0])
	}
	if err != nil {
		return nil, fmt.Errorf("job %s cannot be run again: %w", key, err)
	}
	return spec, nil
}
