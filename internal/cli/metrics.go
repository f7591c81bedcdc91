package cli

import (
	"time"

	"gpurun/internal/text/display"
	"gpurun/internal/view/metrics"
)

func (c *call) metrics([]string) error {
	_ = c.jobs.Store.Doubt(homeTimeout) // only jobs in Slurm are then left out
	r, err := c.takePublicReport()
	if err != nil {
		return err
	}
	c.jobs.Queue.CloseProbe()
	for _, warning := range r.Warnings {
		c.say("warning: " + display.Text(warning))
	}
	return c.print(metrics.Text(r, time.Now()))
}
