package slurm

import (
	"cmp"
	"os"
	"time"

	"gpurun/internal/data/history"
	"gpurun/internal/data/state"
	"gpurun/internal/text/display"
	"gpurun/status"
)

// describe gives the job's entry in the status, and those of a sweep's runs under way.
func (j *submission) describe(rows map[int64]*row, answered bool) []status.Job {
	if j.plan == nil {
		return []status.Job{j.entry(0, rows[0], answered)}
	}
	tally := new(j.tally())
	var next *row
	var runs []status.Job
	for _, run := range j.runs() {
		switch r := rows[run]; {
		case j.Settled[run] != "":
		case r == nil || r.phase() == "waiting":
			tally.Waiting++
			next = cmp.Or(next, r)
		default:
			tally.Running++
			runs = append(runs, j.entry(run, r, answered))
		}
	}
	whole := j.entry(0, next, answered)
	whole.Sweep = tally
	if tally.Waiting == 0 {
		whole.State, whole.Reason = "running", nil
	}
	return append([]status.Job{whole}, runs...)
}

func (j *submission) entry(run int64, r *row, answered bool) status.Job {
	info := j.runSpec(run).Info()
	info.Code = j.codeOf(run)
	entry := status.Job{
		ID: j.id, Name: info.Name, User: display.User(os.Geteuid()), Command: info.Command, Dir: info.Dir, Num: j.spec.Num,
		Submitted: time.UnixMilli(j.spec.Submitted), Preemptible: j.spec.Preemptible,
		Params: history.Values(info.Params), State: "waiting", Slurm: &status.Slurm{ID: j.slurmID(run)},
	}
	if j.spec.CPUs > 0 {
		entry.CPUs = &j.spec.CPUs
	}
	if j.spec.RAMMiB > 0 {
		entry.RAMMiB = &j.spec.RAMMiB
	}
	entry.Commit, entry.Dirty = display.NullIfZero(info.Commit), info.Dirty
	entry.Edits, entry.Changed = display.NullIfZero(info.Edits), info.Changed
	if run > 0 {
		entry.Run = &run
	}
	if limit := j.limit(run); limit > 0 {
		entry.TimeLimitSeconds = new(limit.Seconds())
	}
	if j.batch() {
		entry.Log = new(j.Store.LogPath(j.id, run))
	}
	switch {
	case !answered:
		entry.Reason = new("unknown: Slurm job " + entry.Slurm.ID + " could not be looked up")
	case r == nil:
		entry.Reason = new("being handed to Slurm")
	case r.ended():
		entry.State = "stopping" // its keeper is about to record it
	case r.phase() == "waiting":
		entry.Reason = new("Slurm job " + entry.Slurm.ID + ": " + cmp.Or(r.reason, r.state))
		if r.start.After(time.Now()) {
			entry.ExpectedStart = &r.start
		}
	default:
		entry.State, entry.Slurm.Node, entry.Started = r.phase(), r.node, &r.start
		if j.cancelled(run) {
			entry.State = "stopping"
		}
	}
	return entry
}

// unended reports whether key is a job, or a sweep's run, that was still in
// Slurm at the last refresh.
func (d *Desk) unended(key state.Key) bool {
	if !isOpen(d.Store, key) {
		return false
	}
	id, run := key.Split()
	j, err := d.load(id)
	return err == nil && (run == 0 || j.has(run) && j.Settled[run] == "")
}
