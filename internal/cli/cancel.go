package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"gpurun/internal/data/state"
	"gpurun/internal/job"
	"gpurun/internal/pool/queue"
)

func (c *call) cancel(words []string) error {
	if err := c.chooseUser(); err != nil {
		return err
	}
	if c.jobs.Whose != os.Geteuid() && !isRoot() {
		return errors.New("only root can cancel other people's jobs; leave out --user")
	}
	if len(words) == 0 {
		words = []string{"*"}
	}
	matches, err := c.findOnly(words, false)
	if err != nil {
		return err
	}
	action := job.Action{Verb: job.VerbCancel}
	if c.gave("grace") {
		action.Grace = &c.spec.Grace
	}
	jobs, err := c.cancellable(keysOf(matches))
	if err != nil {
		return err
	}
	replies := c.askToEnd(jobs, action)
	// Most go at once, and a script can then count on that.
	deadline := time.Now().Add(2 * time.Second)
	for _, j := range jobs {
		c.markReported(j.Key, j.UID)
		if reply, asked := replies[j.Key]; asked && !c.jobs.Await(j.Key, deadline) {
			c.tell("job %s is stopping; %s", j.Key, cmp.Or(reply, "see gpurun --status"))
		} else if asked {
			c.tell("job %s is cancelled", j.Key)
		}
	}
	return nil
}

// askToEnd takes waiters first, and the last of them first, or each would start as the one before it went.
func (c *call) askToEnd(jobs []job.Listing, action job.Action) (replies map[state.Key]string) {
	replies, toCome := map[state.Key]string{}, map[state.Key][]state.Key{}
	for _, j := range slices.Backward(jobs) {
		if j.ToCome && !c.jobs.InSlurm(j.Key) {
			toCome[j.Key.Sweep()] = append(toCome[j.Key.Sweep()], j.Key)
		}
	}
	for _, holders := range []bool{false, true} {
		for _, j := range slices.Backward(jobs) {
			c.skipRuns(toCome[j.Key.Sweep()], replies)
			delete(toCome, j.Key.Sweep())
			if j.ToCome && !c.jobs.InSlurm(j.Key) || j.Holds != holders {
				continue
			}
			if reply, err := c.jobs.Ask(j.Key, action); err != nil {
				c.fail(fmt.Errorf("job %s: %w", j.Key, err))
			} else {
				replies[j.Key] = reply
			}
		}
	}
	return replies
}

// skipRuns cancels a sweep's waiting runs many at a time.
func (c *call) skipRuns(runs []state.Key, replies map[state.Key]string) {
	const batch = 200 // whose numbers fit one request
	for keys := range slices.Chunk(runs, batch) {
		action := job.Action{Verb: job.VerbSkip}
		for _, key := range keys {
			_, run := key.Split()
			action.Runs = append(action.Runs, run)
		}
		trouble, refusal := c.jobs.Ask(keys[0].Sweep(), action)
		if errors.Is(refusal, queue.ErrNoKeeper) {
			refusal = errNoKeeperToSkip(keys[0].Sweep())
		}
		if refusal != nil {
			c.fail(fmt.Errorf("job %s: %w", listKeys(keys), refusal))
			continue
		}
		if trouble != "" {
			c.fail(errors.New(trouble))
		}
		for _, key := range keys {
			replies[key] = ""
		}
	}
}

func errNoKeeperToSkip(sweep state.Key) error {
	return fmt.Errorf("its sweep has lost its gpurun process, and starts no run until gpurun --restore; "+
		"cancel the run after that, or the whole sweep now with gpurun --cancel %s", sweep)
}

// cancellable leaves out the jobs that have ended, which is a matter of luck. Any
// other mistake may be a slip in the list, so then nothing is done.
func (c *call) cancellable(keys []state.Key) (jobs []job.Listing, err error) {
	for _, key := range keys {
		j, err := c.ownLive(key)
		if err == nil {
			jobs = append(jobs, j)
		} else if _, hasEnded := c.jobs.Queue.Ended(key); hasEnded && j.Key == "" {
			c.fail(err)
		} else if len(keys) > 1 {
			return nil, fmt.Errorf("%w. Nothing was cancelled", err)
		} else {
			return nil, err
		}
	}
	return jobs, nil
}
