package sched

import (
	"cmp"
	"fmt"

	"gpurun/internal/data/state"
	"gpurun/internal/text/display"
)

// Why says what gives a waiting job its place, or nothing if it is not in line.
func (o Outlook) Why(key state.Key) string {
	t, inLine := o.turns[key]
	if !inLine {
		return ""
	}
	j, ahead := t.job, o.turns[o.Waits[key].behind]
	const longest = "has waited longest at the front of its user's jobs"
	switch {
	case t.kept:
		return "it " + longest + ", so GPUs are kept for it"
	case ahead.job == nil:
		return t.reckoning()
	case ahead.kept:
		return fmt.Sprintf("job %s goes first, since it %s", ahead.job.Key, longest)
	case j.Preemptible && !ahead.job.Preemptible:
		return "it is pre-emptible, so ordinary jobs go first"
	case ahead.job.Priority > j.Priority:
		return fmt.Sprintf("job %s has a higher priority", ahead.job.Key)
	}
	words := fmt.Sprintf("%s. Job %s scores %.1f", t.reckoning(), ahead.job.Key, ahead.score(ahead.cost))
	order := cmp.Compare(ahead.score(ahead.cost), t.score(t.cost))
	if order > 0 || ahead.job.Priority < j.Priority {
		words += ", but is likely to start sooner"
	} else if order == 0 {
		words += " too, and came first"
	}
	return words
}

// reckoning works out a job's score in words.
func (t turn) reckoning() string {
	words := fmt.Sprintf("the lowest score goes first, and this job scores %.1f. "+
		"Its user has lately had %.1f GPU-hours, and the job should take %.1f more", t.score(t.cost), t.recent, t.cost)
	if t.held > 0 {
		words += fmt.Sprintf(". Its user will be holding %s when its turn comes, which adds %d",
			display.Count(t.held, "GPU"), t.held)
	}
	if t.share != 1 {
		words += fmt.Sprintf(". The sum is divided by their share of %g", t.share)
	}
	return words
}
