package local

import (
	"fmt"
	"os"
	"slices"

	"gpurun/internal/pool/history"
	"gpurun/internal/pool/queue"
	"gpurun/internal/pool/state"
	"gpurun/internal/user/private"
	"gpurun/internal/view/display"
)

// Again is the spec for running an ended job once more, detached. For a sweep
// it has the runs that did not succeed, or the one that key names.
func Again(store *private.Store, q *queue.Queue, key state.Key) (*Spec, error) {
	id, run := key.Split()
	spec, err := LoadSpec(store, id)
	if err != nil {
		return nil, err
	}
	if _, err := os.Stat(spec.Dir); err != nil {
		return nil, fmt.Errorf("its directory %s is gone; make it again, or submit the job anew", display.Text(spec.Dir))
	}
	plan, err := spec.Plan()
	if err != nil {
		return nil, err
	}
	switch {
	case plan != nil && run > 0:
		spec.Runs = []int64{run}
	case plan != nil:
		states := outcomes(q, id)
		if spec.Runs = slices.DeleteFunc(spec.RunList(plan), func(run int64) bool { return states[run] == history.Succeeded }); len(spec.Runs) == 0 {
			return nil, fmt.Errorf("all its runs succeeded; name one to run it again, as in %d.1", id)
		}
	}
	spec.ID, spec.Submitted, spec.Attempts, spec.Retried = 0, 0, 0, 0
	spec.After, spec.AfterAny, spec.Borrow, spec.MaxWait = nil, nil, "", Unset
	spec.Detached, spec.Env = true, OutsideJob(spec.Env)
	return spec, nil
}
