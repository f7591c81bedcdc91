package cli

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"gpurun/internal/pool/history"
	"gpurun/internal/pool/queue"
	"gpurun/internal/pool/state"
	"gpurun/internal/view/display"
	"gpurun/internal/view/report"
	"gpurun/status"
)

// takeReport is the status, as every action that shows it has it.
func (c *call) takeReport() (status.Report, error) {
	q, err := c.open()
	if err != nil {
		return status.Report{}, err
	}
	if err := c.enterAllocation(false); err != nil {
		return status.Report{}, err
	}
	return c.withSlurm(report.Take(q))
}

func (c *call) status(words []string) error {
	r, err := c.takeReport()
	if err != nil {
		return err
	}
	c.queue.CloseProbe()
	if len(words) > 0 {
		return c.showJobs(r, words)
	}
	r.Pausable = report.Pausable()
	for _, warning := range r.Warnings {
		c.say("warning: " + display.Text(warning))
	}
	if c.json {
		return c.printJSON(r)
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

func keyOf(j status.Job) state.Key {
	if j.Run == nil {
		return state.NewKey(j.ID, 0)
	}
	return state.NewKey(j.ID, *j.Run)
}

func (c *call) showJobs(r status.Report, words []string) error {
	s, keys, err := c.lookUp(words, liveOrEnded)
	if err != nil {
		return err
	}
	r.Jobs = slices.DeleteFunc(r.Jobs, func(j status.Job) bool {
		return !slices.Contains(keys, keyOf(j)) && !slices.Contains(keys, keyOf(j).Sweep())
	})
	if len(r.Jobs) == 0 {
		return c.showEnded(s, keys)
	}
	if c.json {
		return c.printJSON(r)
	}
	text := ""
	for _, j := range r.Jobs {
		text += "\n" + screen().RenderJob(j)
	}
	return c.print(text[1:])
}

func (c *call) showEnded(s *state.State, keys []state.Key) error {
	var records []history.Record
	for _, key := range keys {
		record, found := c.queue.Ended(key)
		switch {
		case c.toCome(s, key):
			return fmt.Errorf("run %s has not started; see gpurun --status %s", key, key.Sweep())
		case !found:
			return noSuchJob(key)
		}
		records = append(records, record)
	}
	if c.json {
		return c.printRecords(records)
	}
	text := history.Render(records, c.lastLine, 0, screen().Color, time.Now())
	for _, record := range records {
		if record.Reason != "" {
			text += fmt.Sprintf("\njob %s %s: %s\n", state.NewKey(record.ID, record.Run), cmp.Or(queue.Failure(record), "succeeded"), display.Text(record.Reason))
		}
	}
	return c.print(text)
}
