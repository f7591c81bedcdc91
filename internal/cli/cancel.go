package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"time"

	"gpurun/internal/backend/local"
	"gpurun/internal/pool/history"
	"gpurun/internal/pool/queue"
	"gpurun/internal/pool/state"
	"gpurun/internal/view/display"
)

// askPatience is how long a keeper has to answer what takes it no time.
const askPatience = 10 * time.Second

func (c *call) cancel(words []string) error {
	s, keys, err := c.lookUp(words, live)
	if err != nil {
		return err
	}
	keys, inSlurm := c.partSlurm(keys)
	stranded := local.Stranded(c.store(), c.queue, s)
	isStranded := func(key state.Key) bool {
		id, run := key.Split()
		return run == 0 && slices.Contains(stranded, id)
	}
	if keys, err = c.cancellable(s, keys, isStranded); err != nil {
		return err
	}
	c.cancelInSlurm(inSlurm)
	// Waiters first, or each would start as the one before it went.
	holds := func(key state.Key) bool { return s.Job(key) != nil && s.Job(key).Holds() }
	keys = slices.Concat(slices.DeleteFunc(slices.Clone(keys), holds), slices.DeleteFunc(keys, func(key state.Key) bool { return !holds(key) }))
	replies := map[state.Key]string{}
	for _, key := range keys {
		if id, _ := key.Split(); isStranded(key) {
			err = local.Abandon(c.store(), c.queue, id, history.Cancelled)
		} else {
			replies[key], err = c.cancelJob(s, key)
		}
		if err != nil {
			delete(replies, key)
			c.fail(fmt.Errorf("job %s: %w", key, err))
		}
	}
	// Most go at once, and a script can then count on that.
	deadline := time.Now().Add(2 * time.Second)
	for _, key := range keys {
		if reply, asked := replies[key]; asked && !c.awaitGone(key, deadline) {
			c.tell("job %s is stopping; %s", key, cmp.Or(reply, "see gpurun --status"))
		} else if asked || isStranded(key) {
			c.tell("job %s is cancelled", key)
		}
	}
	return nil
}

// cancellable leaves out the jobs that have ended, which is a matter of luck. Any
// other mistake may be a slip in the list, so then nothing is done.
func (c *call) cancellable(s *state.State, keys []state.Key, isStranded func(state.Key) bool) (left []state.Key, err error) {
	for _, key := range keys {
		owner := key
		if c.toCome(s, key) {
			owner = key.Sweep()
		}
		if _, err = c.ownLive(s, owner); err == nil || isStranded(key) {
			left = append(left, key)
			continue
		}
		if _, hasEnded := c.queue.Ended(key); hasEnded && s.Job(key) == nil {
			c.fail(err)
		} else if len(keys) > 1 {
			return nil, fmt.Errorf("%w. Nothing was cancelled", err)
		} else {
			return nil, err
		}
	}
	return left, nil
}

func (c *call) cancelJob(s *state.State, key state.Key) (string, error) {
	j := s.Job(key)
	if j == nil {
		_, run := key.Split()
		return c.queue.Ask(key.Sweep(), local.VerbCancel, strconv.FormatInt(run, 10), askPatience, true)
	}
	if j.Phase == state.Reserved {
		reason := "by " + display.User(os.Geteuid())
		return "", c.changeReservation(key, func(tx *queue.Tx, j *state.Job) {
			tx.End(j, queue.RecordOf(tx.State, j, history.Cancelled, reason))
		})
	}
	reply, err := c.queue.Ask(key, local.VerbCancel, "", askPatience, true)
	if !errors.Is(err, queue.ErrNoKeeper) {
		return reply, err
	}
	if s, err = c.snapshot(); err != nil || s.Job(key) == nil {
		return "", err // it has just ended by itself
	}
	const lingers = "a server that it started, such as tmux, may hold on to its GPUs until gpurun --release"
	return lingers, local.StopOrphan(c.store(), j)
}

// changeReservation does for a reservation what a keeper does for a job.
func (c *call) changeReservation(key state.Key, change func(*queue.Tx, *state.Job)) error {
	_, err := c.update(false, func(tx *queue.Tx) error {
		if j := tx.Job(key); j != nil && j.Phase == state.Reserved {
			change(tx, j)
		}
		return nil
	})
	return err
}
