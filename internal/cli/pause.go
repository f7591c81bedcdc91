package cli

import (
	"fmt"

	"gpurun/internal/keeper"
	"gpurun/internal/pause"
)

func (c *call) pause(words []string) error  { return c.pauseOrResume(keeper.VerbPause, words) }
func (c *call) resume(words []string) error { return c.pauseOrResume(keeper.VerbResume, words) }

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
		if s.Job(key).Reserve {
			c.fail(fmt.Errorf("job %s is a reservation, and has nothing to %s", key, verb))
		} else if reply, err := c.queue.Ask(key, verb, "", keeper.PausePatience, true); err != nil {
			c.fail(err)
		} else {
			c.tell("%s", reply)
		}
	}
	return nil
}

// askStack is a client of the gpu_pause stack, whose commands are our verbs.
func (c *call) askStack(command string) error {
	socket, err := pause.Top()
	if err != nil {
		return err
	}
	reply, err := pause.Send(socket, command, keeper.PausePatience/3)
	if err != nil {
		return err
	}
	if c.json {
		c.tell("%s", reply)
		return nil
	}
	return c.print(reply + "\n")
}
