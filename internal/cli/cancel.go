package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"gpurun/internal/job"
	"gpurun/internal/pool/state"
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
	var argument string
	if c.gave("grace") {
		argument = fmt.Sprint("grace=", int64(c.spec.Grace))
	}
	jobs, err := c.cancellable(keysOf(matches))
	if err != nil {
		return err
	}
	// Waiters first, and the last of them first, or each would start as the one before it went.
	replies := map[state.Key]string{}
	for _, holders := range []bool{false, true} {
		for _, j := range slices.Backward(jobs) {
			if j.Holds != holders {
				continue
			}
			if reply, err := c.jobs.Ask(j.Key, job.VerbCancel, argument); err != nil {
				c.fail(fmt.Errorf("job %s: %w", j.Key, err))
			} else {
				replies[j.Key] = reply
			}
		}
	}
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
