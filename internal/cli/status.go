package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"gpurun/internal/job"
	"gpurun/internal/pool/history"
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
	if err := c.jobs.EnterAllocation(false); err != nil {
		return status.Report{}, err
	}
	r, err := report.Take(q)
	if err == nil {
		c.jobs.Complete(&r)
	}
	return r, err
}

func (c *call) status(words []string) error {
	r, err := c.takeReport()
	if err != nil {
		return err
	}
	c.jobs.Queue.CloseProbe()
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

func (c *call) showJobs(r status.Report, words []string) error {
	matches, err := c.find(words)
	if err != nil {
		return err
	}
	var over []state.Key
	named, shown := map[state.Key]bool{}, map[state.Key]bool{}
	for _, m := range matches {
		named[m.Key] = true
	}
	r.Jobs = slices.DeleteFunc(r.Jobs, func(j status.Job) bool {
		key := job.KeyOf(j)
		shown[key] = true
		return !named[key] && !named[key.Sweep()]
	})
	for _, m := range matches {
		if j, _ := c.jobs.Live(m.Key); j.ToCome && len(r.Jobs) == 0 {
			return fmt.Errorf("run %s has not started; see gpurun --status %s", m.Key, m.Key.Sweep())
		} else if !j.ToCome && !shown[m.Key] {
			over = append(over, m.Key)
		}
	}
	if len(r.Jobs) > 0 && c.json {
		return c.printJSON(r)
	}
	var parts []string
	for _, j := range r.Jobs {
		parts = append(parts, screen().RenderJob(j))
	}
	if len(r.Jobs) > 0 && len(over) > 0 {
		parts = append(parts, "")
	}
	if err := c.print(strings.Join(parts, "\n")); err != nil || len(over) == 0 {
		return err
	}
	return c.showEnded(over)
}

func (c *call) showEnded(keys []state.Key) error {
	var records []history.Record
	ended := c.jobs.Ended(keys)
	for _, key := range keys {
		record, err := c.outcome(key, ended)
		if err != nil {
			return err
		}
		records = append(records, record)
	}
	if c.json {
		return c.printRecords(records)
	}
	text := history.Render(records, c.lastLine, 0, screen().Color, time.Now())
	for _, record := range records {
		if record.Reason != "" {
			text += fmt.Sprintf("\njob %s %s: %s\n", state.NewKey(record.ID, record.Run), cmp.Or(job.Failure(record), "succeeded"), display.Text(record.Reason))
		}
	}
	return c.print(text)
}
