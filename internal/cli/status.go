package cli

import (
	"slices"
	"time"

	"gpurun/internal/data/history"
	"gpurun/internal/text/display"
	"gpurun/internal/view/report"
	"gpurun/status"
)

// homeTimeout is how long a view waits for the user's home.
const homeTimeout = 3 * time.Second

// takeReport is the status, as every action that shows it has it.
func (c *call) takeReport() (status.Report, error) {
	q, err := c.open()
	if err != nil {
		return status.Report{}, err
	}
	if err := c.jobs.EnterAllocation(false); err != nil {
		return status.Report{}, err
	}
	homeErr := c.jobs.Store.Doubt(homeTimeout)
	r, err := report.Take(q, c.jobs.Store)
	if err != nil {
		return r, err
	}
	c.jobs.Complete(&r)
	if homeErr != nil {
		r.Warnings = append(r.Warnings, homeErr.Error())
	}
	report.AddLogs(&r, c.jobs.Store)
	return r, nil
}

func (c *call) status(words []string) error {
	keep, err := c.reportOptions()
	if err != nil {
		return err
	}
	if c.order.name != "" && len(words) == 0 {
		return errSortsNoJob
	}
	r, err := c.takeReport()
	if err != nil {
		return err
	}
	c.jobs.Queue.CloseProbe()
	if len(words) > 0 {
		return c.showJobs(r, words, keep)
	}
	if c.user != "" {
		r.Jobs = slices.DeleteFunc(r.Jobs, func(j status.Job) bool { return !keep(asRecord(j)) })
	}
	r.Pausable = report.Pausable()
	for _, warning := range r.Warnings {
		c.say("warning: " + display.Text(warning))
	}
	if c.json {
		return c.printJSON(r)
	}
	if c.csv {
		records := make([]history.Line, len(r.Jobs))
		for i, j := range r.Jobs {
			records[i] = asRecord(j)
		}
		return c.printCSV(slices.Values(records), slices.Values(records))
	}
	return c.print(screen().Render(r))
}

// greet is gpurun with no arguments.
func (c *call) greet([]string) error {
	if err := c.status(nil); err != nil {
		return err
	}
	return c.print("\nUsage: gpurun [-n GPUS] COMMAND [ARG...]; gpurun --help has the rest.\n")
}
