package cli

import (
	"fmt"
	"os"
	"slices"
	"time"

	"gpurun/internal/backend/local"
	"gpurun/internal/backend/slurm"
	"gpurun/internal/pool/state"
	"gpurun/internal/user/private"
	"gpurun/internal/user/value"
	"gpurun/status"
)

// slurmView is what Slurm last told this process of the user's jobs.
var slurmView struct {
	jobs  []status.Job
	err   error
	taken time.Time
}

// slurmJobs records the user's jobs that Slurm has finished, and lists the
// others. It spares the controller if the last answer is younger than age, or if
// the user has no job there.
func (c *call) slurmJobs(age time.Duration) []status.Job {
	if view := &slurmView; view.taken.IsZero() || time.Since(view.taken) >= age {
		desk, err := c.desk()
		if view.jobs, view.err = nil, nil; err == nil {
			view.jobs, view.err = desk.Refresh()
		}
		if view.taken = time.Now(); view.err != nil {
			c.queue.Warn(view.err.Error())
		}
	}
	return slurmView.jobs
}

// lately is recent enough for one action, and for a screen that is redrawn.
const lately = 10 * time.Second

// withSlurm adds the user's jobs in Slurm to the status.
func (c *call) withSlurm(r status.Report, err error) (status.Report, error) {
	if err != nil {
		return r, err
	}
	if jobs := c.slurmJobs(lately); len(jobs) > 0 {
		r.Jobs = append(r.Jobs, jobs...)
		slices.SortStableFunc(r.Jobs, func(a, b status.Job) int { return keyOf(a).Compare(keyOf(b)) })
		// A login node needs no GPUs.
		r.Warnings = slices.DeleteFunc(r.Warnings, func(warning string) bool { return warning == local.ErrNoPool.Error() })
	}
	return r, nil
}

// inSlurm reports whether key is a job or a run that Slurm has not finished.
func (c *call) inSlurm(key state.Key) bool {
	if !slurm.IsOpen(c.store(), key) {
		return false
	}
	c.slurmJobs(lately)
	desk, err := c.desk()
	return err == nil && desk.Unsettled(key)
}

func (c *call) matchInSlurm(job value.Job) (keys []state.Key) {
	for _, j := range c.slurmJobs(lately) {
		if j.Name != "" && job.Matches(j.Name) {
			keys = append(keys, keyOf(j))
		}
	}
	return keys
}

// refuseAfterSlurm keeps a job on this machine from waiting for one that its queue cannot see.
func (c *call) refuseAfterSlurm() error {
	for _, key := range slices.Concat(c.spec.After, c.spec.AfterAny) {
		if !c.spec.Slurm && c.inSlurm(key) {
			return fmt.Errorf("job %s is in Slurm, and a job on this machine cannot wait for it; add --slurm, or use gpurun --wait %[1]s first", key)
		}
	}
	return nil
}

// awaitInSlurm is awaitGone for a job in Slurm.
func (c *call) awaitInSlurm(key state.Key, deadline time.Time) bool {
	for began := time.Now(); c.inSlurm(key); c.slurmJobs(0) {
		if !deadline.IsZero() && time.Now().After(deadline) {
			return false
		}
		time.Sleep(slurm.Pause(began))
	}
	return true
}

// awaitMineInSlurm waits for all the user's jobs there, and lists them.
func (c *call) awaitMineInSlurm() (awaited []state.Key) {
	for more := true; more; {
		more = false
		for _, j := range c.slurmJobs(0) {
			if key := state.NewKey(j.ID, 0); !slices.Contains(awaited, key) {
				c.awaitInSlurm(key, time.Time{})
				awaited, more = append(awaited, key), true
			}
		}
	}
	return awaited
}

func (c *call) slurmLogs(key state.Key) error {
	path := c.store().LogPath(key.Split())
	if _, err := os.Stat(path); err != nil && key.Sweep() == "" {
		return fmt.Errorf("job %s has no log: it runs in the foreground; use -d or --log to keep one", key)
	} else if err != nil && !c.follow {
		c.tell("run %s has not started; add --follow to wait for it", key)
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		if c.follow {
			c.awaitInSlurm(key, time.Time{})
		}
	}()
	return private.Follow(path, 0, os.Stdout, done)
}

// cancelInSlurm cancels jobs that are all in Slurm.
func (c *call) cancelInSlurm(keys []state.Key) {
	if len(keys) == 0 {
		return
	}
	desk, _ := c.desk() // it was opened to find them
	// The newest first, or each would start as the one before it went.
	slices.SortFunc(keys, func(a, b state.Key) int { return b.Compare(a) })
	keys = slices.DeleteFunc(keys, func(key state.Key) bool {
		err := desk.Cancel(key)
		if err != nil {
			c.fail(fmt.Errorf("job %s: %w", key, err))
		}
		return err != nil
	})
	deadline := time.Now().Add(2 * time.Second)
	for _, key := range slices.Backward(keys) {
		if c.awaitInSlurm(key, deadline) {
			c.tell("job %s is cancelled", key)
		} else {
			c.tell("job %s is stopping; see gpurun --status", key)
		}
	}
}

// partSlurm separates the jobs that are in Slurm from the others.
func (c *call) partSlurm(keys []state.Key) (local, inSlurm []state.Key) {
	for _, key := range keys {
		if c.inSlurm(key) {
			inSlurm = append(inSlurm, key)
		} else {
			local = append(local, key)
		}
	}
	return local, inSlurm
}
