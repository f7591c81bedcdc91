package cli

import (
	"fmt"
	"os"
	"time"

	"gpurun/internal/user/private"
	"gpurun/internal/view/display"
)

func (c *call) logs(words []string) error {
	jobs, err := parseJobs(words)
	if err != nil {
		return err
	}
	s, err := c.snapshot()
	if err != nil {
		return err
	}
	key, err := c.findJob(s, jobs, liveOrEnded)
	if err != nil {
		return err
	}
	if c.inSlurm(key) {
		return c.slurmLogs(key)
	}
	id, run := key.Split()
	path := c.store().LogPath(id, run)
	_, missing := os.Stat(path)
	j, toCome := s.Job(key), c.toCome(s, key)
	if toCome {
		j = s.Job(key.Sweep())
	}
	owner, sweeps, reserves := os.Geteuid(), false, false
	if j != nil {
		owner, sweeps, reserves = j.UID, j.Sweep != nil && run == 0, j.Reserve
	} else if record, found := c.queue.Ended(key); found {
		owner, sweeps, reserves = record.UID, record.Runs > 0, record.Reservation
	} else if missing != nil {
		return noSuchJob(key)
	}
	switch {
	case owner != os.Geteuid():
		return fmt.Errorf("job %s belongs to %s, and its log is private to them", key, display.User(owner))
	case missing != nil && sweeps:
		return fmt.Errorf("job %s is a sweep; name one of its runs, as in %[1]s.1", key)
	case missing != nil && reserves:
		return fmt.Errorf("job %s is a reservation, which has no log", key)
	case missing != nil && (j == nil || run == 0):
		return fmt.Errorf("job %s has no log: it ran in the foreground, or the log has been pruned; use -d or --log to keep one", key)
	case missing != nil && !c.follow:
		c.tell("run %s has not started; add --follow to wait for it", key)
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		if c.follow && j != nil {
			c.awaitGone(key, time.Time{})
		}
	}()
	return private.Follow(path, 0, os.Stdout, done)
}
