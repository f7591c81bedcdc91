package slurm

import (
	"cmp"
	"slices"
	"strings"
	"syscall"

	"gpurun/internal/pool/state"
	"gpurun/internal/user/private"
)

// stop takes what waits out of the queue, and signals the launchers of what
// runs. A plain scancel would cut the grace period to the cluster's own.
func (d *Desk) stop(key state.Key, signal string) error {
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
	if err := d.Store.Write(id, private.RunFile(cancelledName, run), nil, false); err != nil {
		return err
	}
	if keeper {
		return syscall.Kill(j.Owner.PID, syscall.SIGTERM)
	}
	if len(j.pick(rows)) == 0 {
		return nil
	}
	// With a filter, scancel takes one waiting run for all that wait in its array.
	if run == 0 {
		if err := j.scancel(strings.Split(j.slurmID(run), ","), "--state=PENDING"); err != nil {
			return err
		}
	}
	if rows, err = j.client().rows(); err != nil {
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
	_, err := j.client().ask("scancel", slices.Concat([]string{"--quiet"}, options, ids)...)
	// It may have ended meanwhile.
	if err != nil && (strings.Contains(err.Error(), "Invalid job id") || strings.Contains(err.Error(), "already complet")) {
		return nil
	}
	return err
}
