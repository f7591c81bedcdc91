package local

import (
	"fmt"
	"os"
	"time"

	"gpurun/internal/job"
	"gpurun/internal/job/sweep"
	"gpurun/internal/pool/history"
	"gpurun/internal/pool/queue"
	"gpurun/internal/pool/state"
	"gpurun/internal/user/private"
)

// names is the set of the files in a directory.
func names(dir string) map[string]bool {
	entries, _ := os.ReadDir(dir) // one that is missing has none
	set := make(map[string]bool, len(entries))
	for _, entry := range entries {
		set[entry.Name()] = true
	}
	return set
}

// unfinished lists the runs of a sweep that are still to be run, and counts them
// all. After a crash, those are the runs that have left no log, or have left a
// trace and no end. Any other has ended, even if the history has lost its line.
func unfinished(q *queue.Queue, store *private.Store, spec *job.Spec, plan *sweep.Plan) (runs, resumed []int64, tally state.Sweep) {
	if spec.ID == 0 {
		runs = spec.RunList(plan)
		return runs, nil, state.Sweep{Total: int64(len(runs)), Left: int64(len(runs))}
	}
	ended, files, logs := q.EndedRuns(spec.ID), names(store.Dir(spec.ID)), names(store.Dir(spec.ID)+"/runs")
	for _, run := range spec.RunList(plan) {
		began, outcome := logs[fmt.Sprint(run, ".log")], ended[run].State
		switch tally.Total++; {
		case outcome == history.Succeeded:
			tally.Succeeded++
		case outcome != "" && outcome != history.Lost, files[private.RunFile(endedName, run)],
			began && outcome == "" && !files[private.RunFile(traceName, run)],
			began && q.Witnessed(witnessName(state.NewKey(spec.ID, run), spec.Submitted, endedName)):
			if tally.Failed++; outcome == history.Cancelled {
				tally.Cancelled++
			}
		default:
			if runs = append(runs, run); began && (spec.Preemptible || files[private.RunFile(stopName, run)+resumableSuffix]) {
				resumed = append(resumed, run)
			}
			tally.Left++
		}
	}
	return runs, resumed, tally
}

// cutShort reports whether a run's line is from before its sweep was restored, which runs it again.
func cutShort(run history.Record, sweep *state.Job) bool {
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
