package cli

import (
	"cmp"
	"os"
	"time"

	"gpurun/internal/data/history"
	"gpurun/internal/pool/queue"
	"gpurun/internal/view/usage"
)

const defaultUsageWindow = 7 * 24 * time.Hour

func (c *call) usage([]string) error {
	keep, err := c.reportOptions()
	if err != nil {
		return err
	}
	period, err := c.livePeriod(defaultUsageWindow)
	if err != nil {
		return err
	}
	if !c.until.IsZero() && c.until.Before(period.To) {
		period.From, period.To = c.until.Add(-defaultUsageWindow), c.until
	}
	spareMemory()
	period.From, period.Keep = cmp.Or(c.since, period.From), keep
	period.Ended = c.walkHistory(history.Filter{Since: period.From, AllTime: true, Wordless: true}, &err)
	switch report, s := period.Report(), screen(); {
	case err != nil:
		return err
	case c.json:
		return c.printJSON(report)
	case c.csv:
		return report.WriteCSV(os.Stdout)
	default:
		return c.print(report.Render(s.Width, s.Color))
	}
}

// livePeriod is the last while, with only the jobs that have not ended.
func (c *call) livePeriod(length time.Duration) (usage.Period, error) {
	// The state comes first: a job that ends meanwhile is then in both, not in neither.
	s, err := c.snapshot()
	if err != nil {
		return usage.Period{}, err
	}
	var live []history.Line
	for _, j := range s.Jobs {
		if j.Sweep != nil && j.Sweep.Left == 0 {
			continue
		}
		record := queue.LineOf(s, j, usage.Running, "")
		if !j.Holds() {
			record.State = usage.Waiting
		}
		if j.Sweep != nil { // it stands for its next run
			record.Runs, record.Ran, record.Started = 0, 0, time.Time{}
		}
		live = append(live, record)
	}
	now := time.Now()
	return usage.Period{From: now.Add(-length), To: now, Live: live, Outside: c.jobs.Queue.OutsideUse(s)}, nil
}
