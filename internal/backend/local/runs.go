package local

import (
	"os"
	"strings"

	"gpurun/internal/job/sweep"
	"gpurun/internal/pool/history"
	"gpurun/internal/pool/queue"
	"gpurun/internal/pool/state"
	"gpurun/internal/user/private"
	"gpurun/internal/view/display"
)

// outcomes is the last state in the history of each run of a sweep.
func outcomes(q *queue.Queue, id int64) map[int64]string {
	states := map[int64]string{}
	if dir, err := q.Lasting(); err == nil {
		uid := os.Geteuid()
		records, _ := history.Read(dir, history.Filter{ID: id, UID: &uid}) // a run with no line is run again
		for _, record := range records {
			states[record.Run] = record.State
		}
	}
	return states
}

// unfinished lists the runs of a sweep that are still to be run, and counts them all.
func unfinished(q *queue.Queue, spec *Spec, plan *sweep.Plan) (runs []int64, tally state.Sweep) {
	if spec.ID == 0 {
		runs = spec.RunList(plan)
		return runs, state.Sweep{Total: int64(len(runs)), Left: int64(len(runs))}
	}
	states := outcomes(q, spec.ID)
	for _, run := range spec.RunList(plan) {
		switch tally.Total++; states[run] {
		case "", history.Lost:
			runs = append(runs, run)
			tally.Left++
		case history.Succeeded:
			tally.Succeeded++
		default:
			tally.Failed++
		}
	}
	return runs, tally
}

func (s *Spec) runName(plan *sweep.Plan, run int64) string {
	if name := plan.Fill(int(run), s.Name); name != "" {
		return name
	}
	return strings.Join(display.Mask(strings.Fields(plan.Label(int(run)))), " ")
}

// RunsNamed lists the runs of one of the user's sweeps that have such a name, and
// have not ended.
func RunsNamed(store *private.Store, q *queue.Queue, key state.Key, matches func(name string) bool) (keys []state.Key) {
	id, _ := key.Split()
	spec, err := LoadSpec(store, id)
	if err != nil {
		return nil
	}
	plan, _ := spec.Plan()
	if plan == nil {
		return nil
	}
	states := outcomes(q, id)
	for _, run := range spec.RunList(plan) {
		if states[run] == "" && matches(spec.runName(plan, run)) {
			keys = append(keys, state.NewKey(id, run))
		}
	}
	return keys
}
