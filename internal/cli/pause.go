package cli

import (
	"time"

	"gpurun/internal/job"
	"gpurun/internal/task/pause"
)

func (c *call) pause(words []string) error  { return c.pauseOrResume(job.VerbPause, words) }
func (c *call) resume(words []string) error { return c.pauseOrResume(job.VerbResume, words) }

func (c *call) pauseOrResume(verb job.Verb, words []string) error {
	if len(words) == 0 {
		return c.askStack(string(verb))
	}
	keys, err := c.findStarted(words)
	for _, key := range keys {
		if reply, err := c.jobs.Ask(key, job.Action{Verb: verb}); err != nil {
			c.fail(err)
		} else {
			c.tell("%s", reply)
		}
	}
	return err
}

// askStack is a client of the gpu_pause stack, whose commands are our verbs.
func (c *call) askStack(command string) error {
	socket, err := pause.Top()
	if err != nil {
		return err
	}
	reply, err := pause.Send(socket, command, 5*time.Minute)
	if err != nil {
		return err
	}
	if c.json {
		c.tell("%s", reply)
		return nil
	}
	return c.print(reply + "\n")
}
