package report

import (
	"fmt"
	"os"
	"slices"
	"time"

	"gpurun/internal/job"
	"gpurun/internal/text/display"
	"gpurun/internal/user/config"
	"gpurun/internal/user/private"
	"gpurun/status"
)

// homePatience is how long a read of the home may take. One can hang on a file
// while the directory that lists it is still in the cache.
const homePatience = 2 * time.Second

// inTime gives up on a read that hangs.
func inTime[T any](read func() T) (result T, answered bool) {
	done := make(chan T, 1)
	go func() { done <- read() }()
	select {
	case result = <-done:
		return result, true
	case <-time.After(homePatience):
		return result, false
	}
}

// AddLogs gives the caller's own jobs their logs, and those under way their latest line.
func AddLogs(r *status.Report, store *private.Store) {
	jobs, me := slices.Clone(r.Jobs), display.User(os.Geteuid())
	withLogs, answered := inTime(func() []status.Job {
		for i := range jobs {
			if j := &jobs[i]; j.User == me {
				addLog(j, store)
			}
		}
		return jobs
	})
	if answered {
		r.Jobs = withLogs
	} else {
		r.Warnings = append(r.Warnings, "your logs do not answer, so their latest lines are left out")
	}
}

func addLog(j *status.Job, store *private.Store) {
	id, run := job.KeyOf(*j).Split()
	if _, err := os.Stat(store.LogPath(id, run)); err != nil {
		return
	}
	j.Log = new(store.LogPath(id, run))
	output := store.Output(id, run, false)
	if j.State != "waiting" {
		j.LastOutput = display.NullIfZero(output.Line)
	}
	if output.CutNote != "" {
		j.Flags = append(slices.Clip(j.Flags), output.CutNote)
	}
}

// policyOwner warns of a policy that another ordinary user has set.
func policyOwner(policy config.Policy) string {
	if policy.Path == "" || policy.Owner == 0 || policy.Owner == os.Geteuid() {
		return ""
	}
	return fmt.Sprintf("the machine policy, %s, belongs to %s, and not to root", policy.Path,
		display.User(policy.Owner))
}
