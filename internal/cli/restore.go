package cli

import (
	"fmt"
	"os"

	"gpurun/internal/backend/local"
	"gpurun/internal/pool/queue"
	"gpurun/internal/user/autostart"
)

func (c *call) restore([]string) error {
	store := c.store()
	unlock, err := store.Lock("restore")
	if err != nil {
		return err
	}
	defer unlock()
	s, err := c.update(false, nil)
	if err != nil {
		return err
	}
	stranded := local.Stranded(store, c.queue, s)
	if len(stranded) == 0 {
		c.tell("there is nothing to restore")
	}
	for _, id := range local.InOrder(store, stranded) {
		if done, err := local.Restore(store, c.queue, id, c.say); err != nil {
			c.fail(fmt.Errorf("job %d is not restored: %w; try again, or drop it with gpurun --cancel %[1]d", id, err))
		} else {
			c.tell("%s", done)
		}
	}
	return nil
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
