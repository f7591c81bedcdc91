package local

import (
	"os"
	"time"

	"gpurun/internal/data/history"
	"gpurun/internal/data/state"
	"gpurun/internal/job"
	"gpurun/internal/job/sweep"
	"gpurun/internal/pool/queue"
)

// cutShort reports whether a run's line is from before its sweep was restored, which runs it again.
func cutShort(run history.Line, sweep *state.Job) bool {
	return run.State == history.Lost && run.Ended.Before(queue.Wall(sweep.At))
}

// Runs implements backend.Backend.
func (b *Backend) Runs(key state.Key) (runs []job.Listing) {
	j := b.state.Job(key)
	if j == nil || j.Sweep == nil || j.Sweep.Left == 0 {
		return nil
	}
	// Only its owner can tell which runs it has, and what they are called.
	id, _ := key.Split()
	spec, plan := job.NewSpec(), (*sweep.Plan)(nil)
	if stored, err := b.Store.Spec(id); err == nil && j.UID == os.Geteuid() {
		spec = stored
		plan, _ = spec.Plan() // then the runs go by their numbers alone
	}
	ended, submitted := b.endedRuns(id), time.UnixMilli(j.Describe().Submitted)
	for run := int64(1); run <= j.Sweep.Total; run++ {
		number := run
		if run <= int64(len(spec.Runs)) {
			number = spec.Runs[run-1]
		}
		listing := job.Listing{Key: state.NewKey(id, number), UID: j.UID, Submitted: submitted, ToCome: true}
		if record, found := ended[number]; found && !cutShort(record, j) || b.state.Job(listing.Key) != nil {
			continue
		}
		if plan != nil {
			listing.Name = spec.RunName(plan, number)
		}
		runs = append(runs, listing)
	}
	return runs
}
