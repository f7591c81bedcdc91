package slurm

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"gpurun/internal/backend/slurm/node"
	"gpurun/internal/data/state"
	"gpurun/internal/job"
	"gpurun/internal/text/display"
	"gpurun/internal/user/private"
)

const deaf = "as it has a terminal on its node, or is from an older gpurun"

// unfinished finds a job, and what Slurm has yet to finish of the part that key names.
func (d *Desk) unfinished(key state.Key) (*submission, map[int64]*row, error) {
	id, run := key.Split()
	j, err := d.load(id)
	if err != nil {
		return nil, nil, err
	}
	all, err := j.client().rows()
	rows := j.pick(all)
	maps.DeleteFunc(rows, func(k int64, r *row) bool { return run > 0 && k != run || r.ended() })
	if err == nil && len(rows) == 0 {
		err = fmt.Errorf("job %s is not in Slurm's queue just now; see gpurun --status %[1]s", key)
	}
	return j, rows, err
}

// listOf names these rows for scontrol, which then needs one request for each array.
func listOf(rows map[int64]*row, keep func(*row) bool) (ids []string) {
	tasks := map[string][]string{}
	for _, run := range slices.Sorted(maps.Keys(rows)) {
		switch id, task, inArray := strings.Cut(rows[run].id, "_"); {
		case !keep(rows[run]):
		case inArray:
			tasks[id] = append(tasks[id], task)
		default:
			ids = append(ids, id)
		}
	}
	for _, id := range slices.Sorted(maps.Keys(tasks)) {
		ids = append(ids, id+"_["+display.List(tasks[id])+"]")
	}
	return ids
}

func (j *submission) update(ids []string, setting string) error {
	for _, id := range ids {
		if _, err := j.client().ask("scontrol", "update", "JobId="+id, setting); err != nil {
			return err
		}
	}
	return nil
}

func (d *Desk) amend(key state.Key, changes job.Action) error {
	j, rows, err := d.unfinished(key)
	_, run := key.Split()
	timed, throttled := changes.Limit != nil, changes.MaxParallel != nil
	switch {
	case err != nil:
		return err
	case changes.Priority != nil:
		return fmt.Errorf("--priority does not work on Slurm, which has its own; use scontrol update JobId=%s Nice=N",
			j.slurmID(run))
	case throttled && (j.plan == nil || run > 0):
		return fmt.Errorf("--max-parallel is for sweeps, and job %s is not one", key)
	case timed && !j.Listens:
		return errors.New("its time limit cannot be changed, " + deaf + "; cancel it, and submit it again")
	}
	if throttled {
		err = j.throttle(rows, *changes.MaxParallel)
	}
	if timed && err == nil {
		err = j.retime(rows, run, *changes.Limit)
	}
	return cmp.Or(err, j.Store.Write(j.id, private.SpecName, j.spec.Encode(), true))
}

func (j *submission) throttle(rows map[int64]*row, parallel int) error {
	arrays := listOf(rows, func(*row) bool { return true })
	if len(arrays) > 1 && j.spec.MaxParallel == 0 {
		return errors.New("it is several job arrays that run side by side, and Slurm has no limit for them all; " +
			"cancel it, and use --rerun with --max-parallel")
	}
	err := j.update(listOf(rows, func(r *row) bool { return r.phase() == "waiting" }),
		"ArrayTaskThrottle="+strconv.Itoa(parallel))
	if err == nil {
		j.spec.MaxParallel = parallel
	}
	return err
}

// retime never lowers Slurm's limit for what runs. The node keeps the time, with
// the job's own grace, and only an administrator could raise that limit again.
func (j *submission) retime(rows map[int64]*row, run int64, limit time.Duration) error {
	needed := leastTime(limit, j.spec)
	setting := "TimeLimit=" + inMinutes(j.slurmTime(limit))
	if limit == 0 {
		setting = "TimeLimit=UNLIMITED"
	}
	if err := j.update(listOf(rows, func(r *row) bool {
		return r.phase() != "waiting" && !r.end.IsZero() && (limit == 0 || r.end.Sub(r.start) < needed)
	}), setting); err != nil {
		return fmt.Errorf("%w; to give a running job more time than Slurm has granted it, ask the cluster's administrator", err)
	}
	if err := j.update(listOf(rows, func(r *row) bool { return r.phase() == "waiting" }), setting); err != nil {
		return err
	}
	err := j.writeTime(node.LimitName, run, limit)
	if run == 0 && err == nil {
		j.spec.Limit = limit
		for k := range rows {
			if k > 0 {
				err = cmp.Or(err, j.Store.Remove(j.id, private.RunFile(node.LimitName, k)))
			}
		}
	}
	return err
}

// pauseWaiting keeps what waits from starting, or lets it.
func (d *Desk) pauseWaiting(key state.Key, on bool) (string, error) {
	j, rows, err := d.unfinished(key)
	if err != nil {
		return "", err
	}
	command, words := "uhold", "is held, and starts nothing until gpurun --resume "+string(key)
	if !on {
		command, words = "release", "may start again"
	}
	ids := listOf(rows, func(r *row) bool { return r.phase() == "waiting" && (on || strings.HasPrefix(r.reason, "JobHeld")) })
	if len(ids) == 0 && on {
		return "", fmt.Errorf("job %s has started, and Slurm can hold only what waits; to free its GPUs, use --cancel", key)
	} else if len(ids) == 0 {
		words = "is not paused"
	}
	for _, id := range ids {
		if _, err := j.client().ask("scontrol", command, id); err != nil {
			return "", err
		}
	}
	return fmt.Sprintf("job %s %s", key, words), nil
}
