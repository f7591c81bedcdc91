package cli

import (
	"time"

	"gpurun/internal/pool/history"
	"gpurun/internal/pool/queue"
	"gpurun/internal/view/usage"
)

const defaultUsageWindow = 7 * 24 * time.Hour

func (c *call) usage([]string) error {
	length := defaultUsageWindow
	if !c.since.IsZero() {
		length = time.Since(c.since)
	}
	period, err := c.readPeriod(length)
	if err != nil {
		return err
	}
	if c.json {
		return c.printJSON(period.Report())
	}
	s := screen()
	return c.print(period.Report().Render(s.Width, s.Color))
}

// readPeriod gathers the jobs of the last while, ended or not.
func (c *call) readPeriod(length time.Duration) (usage.Period, error) {
	// The state comes first: a job that ends meanwhile is then in both, not in neither.
	s, err := c.snapshot()
	if err != nil {
		return usage.Period{}, err
	}
	var live []history.Record
	for _, j := range s.Jobs {
		if j.Sweep != nil && j.Sweep.Left == 0 {
			continue
		}
		record := queue.RecordOf(s, j, usage.Running, "")
		if !j.Holds() {
			record.State = usage.Waiting
		}
		if j.Sweep != nil { // it stands for its next run
			record.Runs, record.Ran, record.Started = 0, 0, time.Time{}
		}
		live = append(live, record)
	}
	now := time.Now()
	ended, err := c.readHistory(history.Filter{Since: now.Add(-length)})
	return usage.Period{From: now.Add(-length), To: now, Ended: ended, Live: live}, err
}
