package cli

import (
	"fmt"
	"os"
	"slices"
	"time"

	"gpurun/internal/pool/history"
	"gpurun/internal/pool/queue"
	"gpurun/internal/pool/state"
)

// awaitGone sleeps until the job has left the queue, and reports whether it has
// done so by the deadline. A zero deadline is none.
func (c *call) awaitGone(key state.Key, deadline time.Time) bool {
	if c.inSlurm(key) {
		return c.awaitInSlurm(key, deadline)
	}
	for {
		// While its keeper lives, the job needs no looking at.
		if !c.queue.Alive(key) {
			s, err := c.snapshot()
			if err == nil && s.Job(key) == nil && !c.queue.Alive(key) && !c.toCome(s, key) {
				return true
			}
		}
		patience := time.Minute
		if !deadline.IsZero() {
			if patience = time.Until(deadline); patience <= 0 {
				return false
			}
		}
		c.queue.AwaitEnd(key, patience)
	}
}

func (c *call) wait(words []string) error {
	s, keys, err := c.lookUp(words, liveOrEnded)
	if err != nil {
		return err
	}
	ours := c.enclosing(s)
	for _, key := range keys {
		if slices.Contains(ours, key) {
			return fmt.Errorf("this command is part of job %s, so it would wait for ever; leave that job out", key)
		}
		if s.Job(key) == nil && !c.toCome(s, key) {
			if _, err := c.outcome(key); err != nil {
				return err
			}
		}
	}
	for _, key := range keys {
		c.awaitGone(key, time.Time{})
	}
	if len(words) == 0 {
		if keys, err = c.awaitMine(s); err != nil {
			return err
		}
	}
	var records []history.Record
	for _, key := range keys {
		record, err := c.outcome(key)
		if err != nil {
			return err
		}
		if records = append(records, record); record.State != history.Succeeded {
			c.tell("job %s %s", key, queue.Failure(record))
			if c.result.Code = 1; len(keys) == 1 && len(words) > 0 && record.ExitCode != nil {
				c.result.Code = *record.ExitCode
			}
		}
	}
	if c.json {
		return c.printRecords(records)
	}
	return nil
}

func (c *call) outcome(key state.Key) (history.Record, error) {
	record, found := c.queue.Ended(key)
	if id, run := key.Split(); !found && run == 0 && c.store().Pending(id) {
		return record, fmt.Errorf("job %s was cut off by a crash or a reboot; bring it back with gpurun --restore", key)
	}
	if !found && key.Sweep() != "" {
		if sweep, _ := c.queue.Ended(key.Sweep()); sweep.Runs > 0 {
			return record, fmt.Errorf("job %s has ended, and never started a run %s; gpurun --rerun %[1]s queues those that did not succeed", key.Sweep(), key)
		}
	}
	if !found {
		return record, noSuchJob(key)
	}
	return record, nil
}

// awaitMine waits for the user's jobs, also those that are queued meanwhile.
func (c *call) awaitMine(s *state.State) (awaited []state.Key, err error) {
	ours := c.enclosing(s)
	for err == nil {
		before := len(awaited)
		for _, j := range s.Jobs {
			if j.UID == os.Geteuid() && !j.Reserve && !slices.Contains(ours, j.Key) && s.Job(j.Key.Sweep()) == nil {
				awaited = append(awaited, j.Key)
			}
		}
		if len(awaited) == before {
			break
		}
		// The newest is likely the last to end, so that the rest need no sleep.
		for _, key := range slices.Backward(awaited[before:]) {
			if _, hasEnded := c.queue.Ended(key); !hasEnded || c.queue.Alive(key) {
				c.awaitGone(key, time.Time{})
			}
		}
		s, err = c.snapshot()
	}
	awaited = append(awaited, c.awaitMineInSlurm()...)
	slices.SortFunc(awaited, state.Key.Compare)
	return slices.Compact(awaited), err
}
