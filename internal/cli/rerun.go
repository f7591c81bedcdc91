package cli

import (
	"fmt"
	"os"
	"slices"

	"gpurun/internal/job"
	"gpurun/internal/pool/history"
	"gpurun/internal/pool/state"
	"gpurun/internal/task/program"
	"gpurun/internal/view/display"
)

func (c *call) rerun(words []string) error {
	keys, err := c.findOnly(words, true)
	if err != nil {
		return err
	}
	specs, ended := make([]*job.Spec, len(keys)), c.jobs.Ended(keys)
	for i, key := range keys {
		if j, live := c.jobs.Live(key); live && !j.Stranded {
			return fmt.Errorf("job %s has not ended; wait for it, or cancel it first", key)
		}
		record, err := c.outcome(key, ended)
		switch {
		case err != nil:
			return err
		case record.UID != os.Geteuid():
			return fmt.Errorf("job %s is not yours; only its owner can run it again", key)
		case record.Reservation:
			return fmt.Errorf("job %s was a reservation; make a new one with --reserve", key)
		}
		if specs[i], err = c.again(key); err != nil {
			return fmt.Errorf("job %s cannot be run again: %w", key, err)
		}
	}
	var ids []int64
	for i, spec := range specs {
		id, err := c.submit(spec)
		if err != nil {
			c.fail(fmt.Errorf("job %s: %w", keys[i], err))
			continue
		}
		// It has been started over, so a restore must not run it a second time.
		if old, run := keys[i].Split(); run == 0 {
			if err := c.jobs.Store.SetPending(old, false); err != nil {
				c.say("warning: " + err.Error())
			}
		}
		c.markReported(ended[keys[i]])
		ids = append(ids, id)
	}
	return c.printIDs(ids)
}

// again is the spec for running an ended job once more. For a sweep it has the
// runs that did not succeed, or the one that key names.
func (c *call) again(key state.Key) (*job.Spec, error) {
	id, run := key.Split()
	spec, err := c.jobs.Store.Spec(id)
	if err != nil {
		return nil, err
	}
	spec = spec.Again()
	if _, err := os.Stat(spec.Dir); err != nil {
		return nil, fmt.Errorf("its directory %s is gone; make it again, or submit the job anew", display.Text(spec.Dir))
	}
	if _, err := os.Stat(spec.Input.File); spec.Input.File != "" && err != nil {
		return nil, fmt.Errorf("its standard input is gone (%s); submit the job anew", display.Text(err.Error()))
	}
	if err := c.checkInput(spec); err != nil {
		return nil, err
	}
	plan, err := spec.Plan()
	switch {
	case err != nil:
	case plan == nil:
		err = program.Check(spec, program.Name(spec.Args))
	case run > 0:
		spec.Runs = []int64{run}
	default:
		ended := c.jobs.Queue.EndedRuns(id)
		if spec.Runs = slices.DeleteFunc(spec.RunList(plan), func(run int64) bool { return ended[run].State == history.Succeeded }); len(spec.Runs) == 0 {
			err = fmt.Errorf("all its runs succeeded; name one to run it again, as in %d.1", id)
		}
	}
	return spec, err
}
