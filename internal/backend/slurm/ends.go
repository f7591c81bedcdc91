package slurm

import (
	"cmp"
	"errors"
	"os"
	"time"

	"gpurun/internal/data/history"
	"gpurun/internal/data/state"
	"gpurun/internal/job"
	"gpurun/status"
)

// refresh records the jobs that have ended, and lists the others. With an error
// the list is still complete, though some of it is not known to be true.
func (d *Desk) refresh() ([]status.Job, error) {
	var jobs []*submission
	var trouble error
	// Owners are looked at before squeue is, or a job that was submitted between
	// the two would seem forgotten.
	owned := map[int64]bool{}
	for _, id := range openIDs(d.Store) {
		j, err := d.load(id)
		trouble = cmp.Or(trouble, err)
		if err == nil {
			jobs, owned[id] = append(jobs, j), j.Owner.alive()
		}
	}
	type answer struct {
		rows []row
		err  error
	}
	answers := map[string]answer{}
	var live []status.Job
	for _, j := range jobs {
		a, asked := answers[j.Conf]
		if !asked {
			a.rows, a.err = j.client().rows()
			answers[j.Conf] = a
		}
		rows, over := j.pick(a.rows), false
		err := a.err
		if err == nil && !owned[j.id] {
			over, err = j.enterEnds(rows)
		}
		trouble = cmp.Or(trouble, err)
		if !over {
			live = append(live, j.describe(rows, a.err == nil)...)
		}
	}
	return live, trouble
}

// enterEnds records what has ended, and reports whether that is all of the job.
func (j *submission) enterEnds(rows map[int64]*row) (over bool, err error) {
	due := func() (runs []int64) {
		for _, run := range j.runs() {
			if r := rows[run]; j.Settled[run] == "" && (r == nil && !j.inTransit(run) || r != nil && r.ended()) {
				runs = append(runs, run)
			}
		}
		return runs
	}
	if len(due()) == 0 && len(j.Settled) < len(j.runs()) {
		return false, nil
	}
	unlock, err := j.Store.Lock("slurm")
	if err != nil {
		return false, err
	}
	defer unlock()
	if !isOpen(j.Store, state.NewKey(j.id, 0)) {
		return true, nil
	}
	parts := j.Parts
	if err := j.loadTicket(); err != nil {
		return false, err
	}
	j.Parts = parts
	if j.Settled == nil {
		j.Settled = map[int64]string{}
	}
	for _, run := range due() {
		o := j.evidence(run, rows[run]).outcome()
		err = j.Queue.Enter(j.record(run, o))
		if err != nil {
			break
		}
		j.Settled[run] = o.State()
		if !o.started.IsZero() && (j.Started.IsZero() || o.started.Before(j.Started)) {
			j.Started = o.started
		}
		if o.ended.After(j.Ended) {
			j.Ended = o.ended
		}
	}
	err = errors.Join(err, j.save())
	if err != nil || len(j.Settled) < len(j.runs()) {
		return false, err
	}
	if j.plan != nil {
		record := j.sweepRecord()
		if err := j.Queue.Enter(record); err != nil {
			return false, err
		}
		j.tell(j.closingLines(record, false)...)
	}
	return true, j.close()
}

// inTransit allows for an sbatch that has outlived the gpurun which started it.
func (j *submission) inTransit(run int64) bool {
	return time.Since(time.UnixMilli(j.spec.Submitted)) < timeout && j.slurmID(run) == ""
}

func (j *submission) record(run int64, o outcome) history.Line {
	spec := j.runSpec(run)
	info := spec.Info()
	info.Code, o = j.codeOf(run), j.delivered(run, o)
	record := history.Line{
		ID: j.id, Run: run, UID: os.Geteuid(), Name: info.Name, Command: info.Command, Dir: info.Dir, Num: j.spec.Num,
		State: o.State(), Reason: o.reason(), Attempts: o.attempts, SlurmID: j.slurmID(run),
		Params: info.Params, Commit: info.Commit, Dirty: info.Dirty, Edits: info.Edits, Changed: info.Changed,
		CPUs: j.spec.CPUs, RAMMiB: j.spec.RAMMiB,
		Submitted: time.UnixMilli(j.spec.Submitted), Started: o.started, Ended: o.ended,
	}
	if o.Cause != job.Lost {
		record.ExitCode = &o.Code
	}
	if o.NeedsLog() {
		record.CauseClass = o.Classified(j.Store.Class(j.id, run, 0)).Class
	}
	if !o.started.IsZero() {
		record.Ran = max(o.ended.Sub(o.started), 0)
	}
	return spec.Public(record)
}

// tally counts the runs that have ended.
func (j *submission) tally() (t status.Sweep) {
	for _, state := range j.Settled {
		switch state {
		case history.Succeeded:
			t.Succeeded++
		case history.Cancelled:
			t.Cancelled++
		default:
			t.Failed++
		}
	}
	t.Total = int64(len(j.runs()))
	return t
}

func (j *submission) sweepRecord() history.Line {
	t := j.tally()
	o := outcome{Outcome: job.Tallied(t.Total, t.Succeeded, t.Cancelled), times: times{started: j.Started, ended: j.Ended}}
	if t.Succeeded < t.Total && j.cancelled(0) {
		o.Outcome = job.Cancel(byCancel)
	}
	record := j.record(0, o)
	record.Runs, record.RunsFailed, record.Ran = t.Total, t.Failed, 0
	return record
}
