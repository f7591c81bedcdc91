package cli

import (
	"fmt"
	"time"

	"gpurun/internal/text/display"
)

// checkAt refuses a time that is past, and makes one that has only just passed the present.
func (c *call) checkAt() error {
	if c.gave("at") && time.Since(c.at) > time.Minute {
		return fmt.Errorf("--at: %s is past; give a time to come", c.at.Local().Format("2006-01-02 15:04 MST"))
	}
	if now := time.Now(); c.at.Before(now) {
		c.at = now
	}
	return nil
}

// startLater gives a job or a sweep the time of --at.
func (c *call) startLater() error {
	if !c.gave("at") || c.spec.Reserve {
		return nil
	}
	for _, name := range []string{"no-wait", "borrow"} {
		if c.gave(name) {
			return fmt.Errorf("--%s does not go with --at; leave one of them out", name)
		}
	}
	if err := c.checkAt(); err != nil {
		return err
	}
	c.spec.StartAt = c.at.UnixMilli()
	return nil
}

func (c *call) tellOfLaterStart(id int64) {
	if c.spec.StartAt != 0 {
		c.tell("job %d starts no sooner than %s", id, display.Moment(c.at, time.Now()))
	}
}
