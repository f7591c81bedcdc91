package local

import (
	"fmt"
	"time"

	"gpurun/internal/pool/history"
	"gpurun/internal/pool/state"
	"gpurun/internal/view/display"
)

func closingLine(r history.Record) string {
	line := "job " + string(state.NewKey(r.ID, r.Run))
	if r.Started.IsZero() {
		return line + " was cancelled before it started: " + r.Reason
	}
	switch r.State {
	case history.Cancelled:
		line += " was cancelled " + r.Reason
	case history.TimedOut:
		line += " reached its time limit"
	case history.Failed:
		if line += " failed"; r.Reason != "" {
			line += " (" + r.Reason + ")"
		}
	default:
		line += " succeeded"
	}
	line += fmt.Sprintf(": exit code %d, started %s, ended %s, total %s", *r.ExitCode,
		clock(r.Started, r.Ended), clock(r.Ended, r.Ended), display.Duration(r.Ended.Sub(r.Started)))
	if r.PeakMiB != nil {
		line += ", peak memory " + display.MiB(*r.PeakMiB)
	}
	if r.MeanUtilization != nil {
		line += fmt.Sprintf(", mean utilisation %.0f%%", *r.MeanUtilization)
	}
	if r.EnergyJoules != nil {
		line += fmt.Sprintf(", energy %.1f Wh", *r.EnergyJoules/3600)
	}
	return line
}

// clock gives the day only when it is not that of now.
func clock(t, now time.Time) string {
	if t.YearDay() == now.YearDay() && t.Year() == now.Year() {
		return t.Format(time.TimeOnly)
	}
	return t.Format(time.DateTime)
}
