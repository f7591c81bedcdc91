package cli

import (
	"errors"
	"fmt"
	"slices"

	"gpurun/internal/backend/local"
	"gpurun/internal/pool/queue"
	"gpurun/internal/pool/state"
	"gpurun/internal/task/pause"
)

func (c *call) pause(words []string) error  { return c.pauseOrResume(local.VerbPause, words) }
func (c *call) resume(words []string) error { return c.pauseOrResume(local.VerbResume, words) }

func (c *call) pauseOrResume(verb string, words []string) error {
	if len(words) == 0 {
		return c.askStack(verb)
	}
	s, keys, err := c.lookUp(words, live)
	for i := 0; err == nil && i < len(keys); i++ {
		_, err = c.ownLive(s, keys[i])
	}
	if err != nil {
		return err
	}
	for _, key := range keys {
		if reply, err := c.pauseOrResumeJob(s, s.Job(key), verb); err != nil {
			c.fail(err)
		} else {
			c.tell("%s", reply)
		}
	}
	return nil
}

func (c *call) pauseOrResumeJob(s *state.State, j *state.Job, verb string) (string, error) {
	if j.Reserve {
		return "", fmt.Errorf("job %s is a reservation, and has nothing to %s", j.Key, verb)
	}
	reply, err := c.queue.Ask(j.Key, verb, "", local.PausePatience, true)
	switch {
	case !errors.Is(err, queue.ErrNoKeeper) && !errors.Is(err, queue.ErrNoAnswer):
		return reply, err
	case verb == local.VerbPause || errors.Is(err, queue.ErrNoAnswer):
		return "", fmt.Errorf("job %s: %w; see gpurun --status %[1]s", j.Key, err)
	case j.Yielded || slices.ContainsFunc(s.Jobs, func(other *state.Job) bool { return slices.Contains(other.Over, j.Key) }):
		return "", fmt.Errorf("job %s has given way to other work; try again when its GPUs are free", j.Key)
	}
	if err := local.ThawOrphan(c.store(), j); err != nil {
		return "", err
	}
	_, err = c.update(false, func(tx *queue.Tx) error {
		if entry := tx.Job(j.Key); entry != nil {
			entry.Enter(state.Running, "", tx.Now)
			entry.Offloaded = false
		}
		return nil
	})
	words := fmt.Sprintf("job %s is running, without its gpurun process", j.Key)
	if j.Offloaded {
		words += "; if cuda-checkpoint has its GPU memory, give that back with cuda-checkpoint --toggle --pid PID"
	}
	return words, err
}

// askStack is a client of the gpu_pause stack, whose commands are our verbs.
func (c *call) askStack(command string) error {
	socket, err := pause.Top()
	if err != nil {
		return err
	}
	reply, err := pause.Send(socket, command, local.PausePatience/3)
	if err != nil {
		return err
	}
	if c.json {
		c.tell("%s", reply)
		return nil
	}
	return c.print(reply + "\n")
}
