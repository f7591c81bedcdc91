package snapshot

import (
	"gpurun/internal/job"
	"strings"
)

// A Receipt says what has not simply gone to its place.
type Receipt struct {
	Notes []string // of files that have met others of their names
	Stuck string   // where outputs still are, and why; "" if all are delivered
}

// Judge does not call a job a success whose outputs are not where those who follow it will look.
func (r Receipt) Judge(o job.Outcome) job.Outcome {
	if r.Stuck == "" || !o.Succeeded() {
		return o
	}
	return job.Outcome{Cause: job.Refused, Code: job.ExitRefused, Reason: r.Stuck}
}

// Tell says what the outcome does not, and gives the remarks for the job's record.
func (r Receipt) Tell(o job.Outcome, say func(string)) (remarks []string) {
	for _, note := range r.Notes {
		say("warning: " + note)
	}
	if len(r.Notes) > 0 {
		remarks = append(remarks, r.Notes[0])
	}
	if r.Stuck != "" && !strings.Contains(o.Reason, r.Stuck) {
		say("warning: " + r.Stuck)
		remarks = append(remarks, r.Stuck)
	}
	return remarks
}
