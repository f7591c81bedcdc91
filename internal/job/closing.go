package job

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"gpurun/internal/data/history"
	"gpurun/internal/data/state"
	"gpurun/internal/text/display"
)

// Prefix begins each of gpurun's own lines.
const Prefix = "gpurun: "

// ClosingLine tells its user how a job has ended.
func ClosingLine(r history.Line) string {
	line := "job " + string(state.NewKey(r.ID, r.Run))
	r.Reason = display.Text(r.Reason)
	if r.Started.IsZero() && r.State == history.Cancelled {
		return line + " was cancelled before it started: " + r.Reason
	}
	switch r.State {
	case history.Cancelled:
		line += " was cancelled " + r.Reason
	case history.TimedOut:
		line += " reached its time limit" + aside(strings.TrimLeft(strings.TrimPrefix(r.Reason, history.AtTimeLimit), "; "))
	case history.Succeeded:
		line += " succeeded" + aside(r.Reason)
	default:
		line += " " + cmp.Or(incomplete(r), "failed") + aside(r.Reason)
	}
	if r.Started.IsZero() || r.ExitCode == nil {
		return line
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

func aside(reason string) string {
	if reason == "" {
		return ""
	}
	return " (" + reason + ")"
}

// FailedRuns is what the keeper of a sweep says of the runs that did not succeed.
func FailedRuns(key state.Key, count int, run func(i int) history.Line) (lines []string) {
	const listed = 20
	for i := range min(count, listed) {
		r, code := run(i), ""
		if r.ExitCode != nil {
			code = fmt.Sprintf(", exit code %d", *r.ExitCode)
		}
		lines = append(lines, fmt.Sprintf("run %s.%d %s%s: %s", key, r.Run, Failure(r), code, display.Command(r.Command)))
	}
	if count > listed {
		lines = append(lines, fmt.Sprintf("and %d more; see gpurun --history --failed", count-listed))
	}
	return lines
}

// Tallied is the outcome of a sweep that has run to its end.
func Tallied(total, succeeded, cancelled int64) Outcome {
	left := total - succeeded
	reason := fmt.Sprintf("%d of %d runs did not succeed", left, total)
	switch {
	case left == 0:
		return Outcome{}
	case total == 1 && cancelled == 1:
		reason = "its only run was cancelled"
	case total == 1:
		reason = "its only run did not succeed"
	case left == cancelled:
		reason = fmt.Sprintf("%d of %d runs succeeded, %d cancelled, none failed", succeeded, total, cancelled)
	case cancelled > 0:
		reason += fmt.Sprintf(": %d failed, %d cancelled", left-cancelled, cancelled)
	}
	return Outcome{Code: 1, Reason: reason}
}

// clock gives the day only when it is not that of now.
func clock(t, now time.Time) string {
	if t.YearDay() == now.YearDay() && t.Year() == now.Year() {
		return t.Format(time.TimeOnly)
	}
	return t.Format(time.DateTime)
}

// Failure says how a job did not succeed, or "" if it did.
func Failure(record history.Line) string {
	switch record.State {
	case history.Succeeded:
		return ""
	case history.Failed:
		return cmp.Or(incomplete(record), "failed")
	case history.TimedOut:
		return "ran out of time"
	}
	return "was " + display.Text(record.State)
}

// incomplete is the word for a sweep that counts as failed only because some of its runs were cancelled.
func incomplete(r history.Line) string {
	if r.State == history.Failed && r.Runs > 0 && r.RunsFailed == 0 && display.OrZero(r.ExitCode) == 1 {
		return "ended incomplete"
	}
	return ""
}
