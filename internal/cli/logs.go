package cli

import (
	"fmt"
	"io"
	"os"
	"time"

	"gpurun/internal/data/state"
	"gpurun/internal/job"
	"gpurun/internal/text/display"
	"gpurun/internal/user/logfile"
)

func (c *call) logs(words []string) error {
	key, err := c.findOne(words)
	if err != nil {
		return err
	}
	id, run := key.Split()
	path := c.jobs.Store.LogPath(id, run)
	_, missing := os.Stat(path)
	j, live := c.jobs.Live(key)
	if !live {
		record, found := c.jobs.Queue.Ended(key)
		j = (job.Listing{UID: record.UID, Sweep: record.Runs > 0, Reserve: record.Reservation})
		if !found && missing != nil {
			return noSuchJob(key)
		}
	}
	switch {
	case missing == nil: // it is the user's own, even if the id has since gone to another's job
	case j.UID != os.Geteuid():
		return fmt.Errorf("job %s belongs to %s, and its log is private to them", key, display.User(j.UID))
	case j.Sweep:
		return fmt.Errorf("job %s is a sweep; name one of its runs, as in %[1]s.1", key)
	case j.Reserve:
		return fmt.Errorf("job %s is a reservation, which has no log", key)
	case !live || run == 0:
		return fmt.Errorf("job %s has no log: it ran in the foreground with no terminal, or the log has been pruned; "+
			"use -d or --log to keep one", key)
	case !c.follow:
		c.tell("run %s has not started; add --follow to wait for it", key)
	}
	err = c.showLog(key, logfile.View{Last: c.tail, TaskOnly: c.spec.Quiet}, c.follow, os.Stdout)
	// The gap's own line is easily missed, and -q leaves it out.
	if gap := c.jobs.Store.LogGap(id, run); gap.Bytes > 0 {
		c.say(fmt.Sprintf("warning: job %s: %s", key, gap))
	}
	return err
}

// showLog prints a job's log, or a part of it. With follow it goes on until the job has ended.
func (c *call) showLog(key state.Key, view logfile.View, follow bool, out io.Writer) error {
	done := make(chan struct{})
	go func() {
		defer close(done)
		if follow {
			c.jobs.Await(key, time.Time{})
		}
	}()
	view.Path, view.Prefix = c.jobs.Store.LogPath(key.Split()), job.Prefix+"job "+string(key)+" "
	return view.Follow(out, done)
}
