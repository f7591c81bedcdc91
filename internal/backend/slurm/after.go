package slurm

import (
	"fmt"
	"slices"
	"strings"

	"gpurun/internal/data/history"
	"gpurun/internal/data/state"
	"gpurun/internal/job"
)

// dependencies gives Slurm's conditions for the jobs that have not ended. The
// others are judged here, since Slurm takes a job that it has forgotten for a
// success. A doom says why the job can never run.
func (j *submission) dependencies() (conditions []string, doom string, err error) {
	for _, key := range slices.Concat(j.spec.After, j.spec.AfterAny) {
		kind, mustSucceed := "afterany:", slices.Contains(j.spec.After, key)
		if mustSucceed {
			kind = "afterok:"
		}
		if !j.unended(key) {
			record, found := j.Queue.Ended(key)
			switch {
			case !found:
				return nil, "", fmt.Errorf("job %s is neither in Slurm nor in the history, so Slurm cannot wait for "+
					"it; if it runs on this machine, use gpurun --wait %[1]s first", key)
			case mustSucceed && record.State != history.Succeeded:
				doom = state.DependencyFailure(key, job.Failure(record))
			}
			continue
		}
		id, run := key.Split()
		other, err := j.load(id)
		if err != nil {
			return nil, "", err
		}
		if t := other.tally(); mustSucceed && run == 0 && t.Failed+t.Cancelled > 0 {
			doom = state.DependencyFailure(key, "failed")
		}
		ids := other.slurmID(run)
		switch {
		case other.Foreground:
			// Each attempt is a new job to Slurm, and an interrupted one may exit with 0.
			return nil, "", fmt.Errorf("job %s runs in the foreground, where Slurm cannot follow it; use gpurun "+
				"--wait %[1]s first", key)
		case ids == "" || other.Conf != j.Conf:
			return nil, "", fmt.Errorf("job %s is not yet in Slurm, or is on another cluster; use gpurun --wait %[1]s first",
				key)
		}
		conditions = append(conditions, kind+strings.ReplaceAll(ids, ",", ":"))
	}
	return conditions, doom, nil
}
