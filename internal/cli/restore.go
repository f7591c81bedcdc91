package cli

import (
	"fmt"
	"os"

	"gpurun/internal/pool/queue"
	"gpurun/internal/user/autostart"
)

func (c *call) restore([]string) error {
	if err := c.jobs.Open(); err != nil {
		return err
	}
	if err := autostart.Upgrade(); err != nil {
		c.say("warning: " + err.Error())
	}
	return c.jobs.Local.Restore(func(words string, err error) {
		if err != nil {
			c.fail(err)
		} else {
			c.tell("%s", words)
		}
	}, c.say)
}

func (c *call) autostart(words []string) error {
	var choice, pool string
	if err := setChoice(&choice, words[0], "on", "off"); err != nil {
		return fmt.Errorf("--autostart: %w", err)
	}
	if paths := queue.Locate(); paths.Custom {
		pool = paths.Live
	}
	executable, err := os.Executable()
	if err != nil {
		return err
	}
	var notes []string
	if choice == "on" {
		notes, err = autostart.Enable(executable, pool)
	} else {
		notes, err = autostart.Disable(pool)
	}
	for _, note := range notes {
		c.tell("%s", note)
	}
	return err
}
