package slurm

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"syscall"
	"time"

	"gpurun/internal/backend/slurm/node"
	"gpurun/internal/data/state"
	"gpurun/internal/job"
	"gpurun/internal/sys/proc"
	"gpurun/internal/user/private"
)

// stop takes what waits out of the queue, and signals the nodes of what
// runs. A plain scancel would cut the grace period to the cluster's own. A
// grace other than job.Unset may shorten the job's.
func (d *Desk) stop(key state.Key, signal string, grace time.Duration) error {
	id, run := key.Split()
	j, err := d.load(id)
	if err != nil {
		return err
	}
	keeper := j.Foreground && j.Owner.alive()
	rows, err := j.client().rows()
	if err != nil && !keeper {
		return err
	}
	// A task that starts from now on finds this, and exits.
	if err := d.Store.Write(id, private.RunFile(node.CancelledName, run), nil, false); err != nil {
		return err
	}
	hurried := grace != job.Unset && grace < j.spec.GraceFor(job.Cancelled)
	switch earlier, found := j.files(run).Time(node.GraceName); {
	case !hurried || found && earlier < grace:
	case j.Listens:
		err = j.writeTime(node.GraceName, run, max(grace, 1))
	case grace == 0:
		signal = "KILL"
	default:
		err = errors.New("it is cancelled, but keeps its grace period, " + deaf + "; --grace 0 kills it")
	}
	if keeper {
		stopped := proc.Process{PID: j.Owner.PID, Start: j.Owner.Start}.Signal(syscall.SIGTERM)
		if errors.Is(stopped, syscall.ESRCH) { // it has died while Slurm was asked
			return cmp.Or(j.signal(rows, run, signal), err)
		}
		// Its keeper would give the nodes no deadline.
		if r := j.pick(rows)[0]; hurried && err == nil && r != nil && r.state == "RUNNING" {
			err = j.scancel([]string{r.id}, "--signal="+signal)
		}
		return cmp.Or(stopped, err)
	}
	return cmp.Or(j.signal(rows, run, signal), err)
}

func (j *submission) signal(rows []row, run int64, signal string) (err error) {
	if len(j.pick(rows)) == 0 {
		return nil
	}
	// With a filter, scancel takes one waiting run for all that wait in its array.
	if run == 0 {
		if err := j.scancel(strings.Split(j.slurmID(run), ","), "--state=PENDING"); err != nil {
			return err
		}
	}
	rows, err = j.client().rows()
	if err != nil {
		return err
	}
	var running, others []string
	for k, r := range j.pick(rows) {
		switch {
		case run > 0 && k != run || r.ended():
		case r.state == "RUNNING" && !j.Foreground && signal != "KILL":
			running = append(running, r.id)
		default:
			others = append(others, r.id)
		}
	}
	if signal == "KILL" {
		return j.scancel(others, "--full", "--signal=KILL")
	}
	return cmp.Or(j.scancel(running, "--batch", "--state=RUNNING", "--signal="+signal), j.scancel(others))
}

func (j *submission) scancel(ids []string, options ...string) error {
	if len(ids) == 0 || ids[0] == "" {
		return nil
	}
	_, err := j.client().ask("scancel", slices.Concat(options, ids)...)
	// It may have ended meanwhile. If only the controller sees that, scancel
	// says nothing, and exits with the low byte of Slurm's error 2017 or 2021.
	if err != nil && hasAny(err.Error(), "Invalid job id", "already complet", "exit status 225", "exit status 229") {
		return nil
	}
	return err
}
