package slurm

import (
	"slices"

	"gpurun/internal/data/state"
	"gpurun/internal/job"
	"gpurun/internal/task/code"
	"gpurun/internal/task/snapshot"
)

// rememberCode leaves for the node what the code is now.
func (j *submission) rememberCode() {
	if j.spec.Copy == "" {
		project := code.Project{Places: func() (string, string) { return j.Store.CodePlaces(j.id) }}
		project.Remember(j.spec)
	}
}

// codeOf is what the node has said of the code, or what the snapshot has.
func (j *submission) codeOf(run int64) state.Code {
	known := code.Recall(j.Store.DiffPath(j.id, run), j.spec.Submitted)
	if known.Commit == "" && j.spec.Copy != "" {
		return j.spec.Info().Code
	}
	return known
}

// delivered does what a node has left undone: it was killed, or the task had taken gpurun's place there.
func (j *submission) delivered(run int64, o outcome) outcome {
	if run > 0 && (o.Succeeded() || o.started.IsZero()) {
		return o
	}
	receipt := snapshot.Hold(j.spec.Copy).Deliver(string(state.NewKey(j.id, run)))
	if run == 0 {
		o.Outcome = receipt.Judge(o.Outcome)
	}
	o.remarks = slices.Compact(append(o.remarks, receipt.Tell(o.Outcome, func(string) {})...))
	return o
}

func releaseSnapshot(spec *job.Spec, id int64) {
	if spec.Copy != "" {
		snapshot.Hold(spec.Copy).Release(string(state.NewKey(id, 0)))
	}
}
