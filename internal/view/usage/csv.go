package usage

import (
	"encoding/csv"
	"io"
	"strconv"
	"time"

	"gpurun/internal/text/display"
)

// WriteCSV writes a row for each user, under the names that JSON has. What was not measured is empty.
func (r Report) WriteCSV(out io.Writer) error {
	figure := func(value *float64) string {
		if value == nil {
			return ""
		}
		return strconv.FormatFloat(*value, 'f', 3, 64)
	}
	rows := [][]string{{
		"user", "from", "to", "jobs", "running", "waiting", "gpu_hours", "idle_gpu_hours", "energy_joules",
		"mean_wait_seconds", "max_wait_seconds", "outside_gpu_hours",
	}}
	for _, u := range r.Users {
		rows = append(rows, []string{
			display.Field(u.User), r.From.Format(time.RFC3339), r.To.Format(time.RFC3339),
			strconv.Itoa(u.Jobs), strconv.Itoa(u.Running), strconv.Itoa(u.Waiting),
			figure(&u.GPUHours), figure(u.IdleGPUHours), figure(u.EnergyJoules), figure(u.MeanWaitSeconds),
			figure(u.MaxWaitSeconds), figure(&u.OutsideGPUHours),
		})
	}
	return csv.NewWriter(out).WriteAll(rows)
}
