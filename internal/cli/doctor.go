package cli

import (
	"gpurun/internal/pool/queue"
	"gpurun/internal/view/doctor"
	"gpurun/status"
)

func (c *call) doctor([]string) error {
	report := doctor.Examine(queue.Locate())
	healthy := report.Count(doctor.Problem) == 0
	if !healthy {
		c.result.Code = 1
	}
	if c.json {
		return c.printJSON(struct {
			Version int           `json:"version"`
			OK      bool          `json:"ok"`
			Checks  doctor.Report `json:"checks"`
		}{status.Version, healthy, report})
	}
	return c.print(report.Text(screen().Color))
}
