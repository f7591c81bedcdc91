package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"gpurun/internal/data/state"
	"gpurun/internal/job"
	"gpurun/internal/task/terminal"
	"gpurun/internal/text/display"
	"gpurun/internal/user/logfile"
)

var recent = logfile.View{Last: new(terminal.RecentLines)}

func (c *call) attach(words []string) error {
	key, err := c.findOne(words)
	if err != nil {
		return err
	}
	j, live := c.jobs.Live(key)
	if !live {
		record, err := c.outcome(key, c.jobs.Ended([]state.Key{key}))
		if err != nil {
			return err
		}
		j = job.Listing{UID: record.UID, Reserve: record.Reservation}
	}
	switch {
	case j.UID != os.Geteuid():
		return fmt.Errorf("job %s belongs to %s, and only they may attach to it", key, display.User(j.UID))
	case j.Reserve:
		return fmt.Errorf("job %s is a reservation, which has nothing to attach to", key)
	case j.Stranded:
		return cutOff(key)
	case live:
		if err := c.checkAwaitable([]state.Key{key}); err != nil {
			return err
		}
		if ended, err := c.visit(j); err != nil || !ended {
			return err
		}
	default:
		c.tell("job %s has already ended", key)
		if err := c.showLog(key, recent, false, os.Stdout); err != nil {
			return err
		}
	}
	record, err := c.outcome(key, c.jobs.Ended([]state.Key{key}))
	if err != nil {
		return err
	}
	// A log has its own closing line.
	if id, run := key.Split(); run > 0 || !exists(c.jobs.Store.LogPath(id, run)) {
		c.tell("%s", job.ClosingLine(record))
	}
	c.markReported(key, record.UID)
	if record.ExitCode != nil {
		c.result.Code = *record.ExitCode
	} else if job.Failure(record) != "" {
		c.result.Code = 1
	}
	c.result.Interrupted = c.result.Interrupted && c.result.Code == job.ExitInterrupted
	return nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// visit shows a job until it has ended, or the user leaves.
func (c *call) visit(j job.Listing) (ended bool, err error) {
	key := j.Key
	var host *os.File
	var deaf error // why Ctrl-C cannot reach it
	if c.jobs.InSlurm(key) {
		deaf = errors.New("it is in Slurm")
	} else if !j.ToCome {
		host, deaf = c.jobs.Local.Attach(key)
	}
	v := terminal.Visit(host)
	defer v.Close()
	tell := func(format string, args ...any) {
		if !c.spec.Quiet {
			v.Say(job.Prefix + fmt.Sprintf(format, args...))
		}
	}
	switch id, run := key.Split(); {
	case deaf != nil:
		tell("job %s can only be watched (%v); Ctrl-C leaves it running, and gpurun --cancel %[1]s stops it", key, deaf)
	case j.Sweep:
		tell("attached to sweep %s; %s leaves it running. For the output of run K, attach to %[1]s.K", key, v.LeaveKey())
	case !j.Holds:
		tell("attached to job %s, which is waiting; %s leaves it in the queue", key, v.LeaveKey())
	case host == nil && run == 0 && !exists(c.jobs.Store.LogPath(id, run)):
		tell("attached to job %s, whose output goes only to where it was started; %s leaves it running", key, v.LeaveKey())
	default:
		tell("attached to job %s; %s leaves it running", key, v.LeaveKey())
	}

	shown := make(chan error, 1)
	go func() { shown <- c.watchOutput(key, v, host != nil) }()
	var tick <-chan time.Time
	if j.Sweep && !c.spec.Quiet {
		tick = time.Tick(time.Second)
	}
	for stays := true; stays; {
		select {
		case err := <-shown:
			stays = false
			if !errors.Is(err, io.ErrClosedPipe) {
				c.result.Interrupted = v.Interrupted()
				return true, err
			}
		case <-v.Left:
			stays = false
		case <-tick:
			v.Progress(c.sweepProgress(key))
		case <-v.Interrupts:
			stays = deaf == nil
			if stays {
				if words, err := c.jobs.Local.Interrupt(key); err != nil {
					v.Say(fmt.Sprintf("%sCtrl-C has not reached job %s; use gpurun --cancel %[2]s, or %s to leave", job.Prefix,
						key, v.LeaveKey()))
				} else if words != "" {
					v.Say(job.Prefix + words)
				}
			}
		}
	}
	tell("job %s goes on; come back with gpurun --attach %[1]s", key)
	c.result.Code = job.ExitGaveUp
	return false, nil
}

// watchOutput returns when the job has ended.
func (c *call) watchOutput(key state.Key, v *terminal.Visitor, onTerminal bool) error {
	if !onTerminal {
		return c.showLog(key, recent, true, v)
	}
	err := v.Relay()
	if err == nil {
		c.jobs.Await(key, time.Time{})
	}
	return err
}

func (c *call) sweepProgress(key state.Key) string {
	s, err := c.jobs.Queue.Peek()
	if err != nil || s.Job(key) == nil {
		return ""
	}
	tally := cmp.Or(s.Job(key).Sweep, new(state.Sweep))
	return fmt.Sprintf("%s%d/%d done, %d failed, %d yet to start",
		job.Prefix, tally.Succeeded+tally.Failed, tally.Total, tally.Failed-tally.Cancelled, tally.Left)
}
