package cli

import (
	"fmt"
	"os"
	"slices"
	"time"

	"gpurun/internal/data/history"
	"gpurun/internal/data/state"
	"gpurun/internal/job"
)

// reportedName marks, in its directory, a job whose failure its user has heard of, or has brought about.
const reportedName = "reported"

func (c *call) wait(words []string) error {
	var deadline time.Time
	if c.spec.MaxWait != job.Unset {
		deadline = time.Now().Add(c.spec.MaxWait)
	}
	if err := c.chooseUser(); err != nil {
		return err
	}
	matches, err := c.find(words)
	if err != nil {
		return err
	}
	keys, left := keysOf(matches), state.Key("")
	if len(words) == 0 {
		keys, left, err = c.awaitMine(deadline)
	} else {
		err = c.checkAwaitable(keys)
		if err == nil {
			left = c.awaitAll(keys, deadline)
		}
	}
	if err != nil {
		return err
	}
	if left != "" {
		c.tell("gave up waiting; job %s goes on", left)
		c.result.Code = job.ExitGaveUp
		return nil
	}
	return c.reportEnds(keys, len(words) > 0 && len(keys) == 1)
}

func (c *call) checkAwaitable(keys []state.Key) error {
	ours := c.enclosing()
	var over []state.Key
	for _, key := range keys {
		if slices.Contains(ours, key) {
			return fmt.Errorf("this command is part of job %s, so it would wait for ever; leave that job out", key)
		}
		if j, live := c.jobs.Live(key); !live || j.Stranded {
			over = append(over, key)
		}
	}
	ended := c.jobs.Ended(over)
	for _, key := range over {
		if _, err := c.outcome(key, ended); err != nil {
			return err
		}
	}
	return nil
}

// awaitAll returns a job that has not ended by the deadline, if there is one. The
// newest is likely the last to end, so that the rest need no sleep.
func (c *call) awaitAll(keys []state.Key, deadline time.Time) (left state.Key) {
	for _, key := range slices.Backward(keys) {
		if !c.jobs.Await(key, deadline) {
			return key
		}
	}
	return ""
}

// awaitMine waits for the user's jobs, also those that are queued meanwhile.
func (c *call) awaitMine(deadline time.Time) (awaited []state.Key, left state.Key, err error) {
	ours, seen := c.enclosing(), map[state.Key]bool{}
	for before := -1; err == nil && before < len(awaited); err = c.jobs.Refresh() {
		before = len(awaited)
		for _, j := range c.jobs.Mine() {
			if _, inSweep := c.jobs.Live(j.Key.Sweep()); !j.Reserve && !inSweep && !slices.Contains(ours, j.Key) && !seen[j.Key] {
				awaited, seen[j.Key] = append(awaited, j.Key), true
			}
		}
		left = c.awaitAll(awaited[before:], deadline)
		if left != "" {
			return nil, left, nil
		}
	}
	if c.user == "" {
		awaited = append(awaited, c.unreported(ours)...)
	}
	slices.SortFunc(awaited, state.Key.Compare)
	return slices.Compact(awaited), "", err
}

// unreported lists the user's detached jobs that have not succeeded in the last day, or
// within an enclosing job, and that no --wait has told of. A shell's wait does the same.
func (c *call) unreported(enclosing []state.Key) (keys []state.Key) {
	since := time.Now().Add(-24 * time.Hour)
	if len(enclosing) > 0 {
		j, _ := c.jobs.Live(enclosing[0])
		since = j.Submitted
	}
	records, _ := c.jobs.Queue.History(history.Filter{UID: new(os.Geteuid()), Since: since, Keep: func(r history.Line) bool { return r.Run == 0 }}) // then none is known
	seen := map[int64]bool{}
	for _, r := range slices.Backward(records) {
		latest := !seen[r.ID]
		seen[r.ID] = true
		if !latest || r.State == history.Succeeded || c.jobs.Store.Has(r.ID, reportedName) {
			continue
		}
		if spec, err := c.jobs.Store.Spec(r.ID); err == nil && spec.Detached && (len(enclosing) == 0 || slices.Contains(enclosing, spec.From)) {
			keys = append(keys, state.NewKey(r.ID, 0))
		}
	}
	return keys
}

func (c *call) markReported(key state.Key, uid int) {
	if id, run := key.Split(); run == 0 && uid == os.Geteuid() && c.jobs.Store.Has(id, ".") {
		_ = c.jobs.Store.Write(id, reportedName, nil, false) // or it is reported again
	}
}

// nextStep says what to do about a job that has not succeeded.
func (c *call) nextStep(key state.Key, record history.Line) string {
	if record.State == history.Lost && record.UID == os.Geteuid() && c.jobs.Store.Unfinished(record.ID) {
		return "see gpurun --restore"
	}
	return "see gpurun --history " + string(key)
}

func (c *call) reportEnds(keys []state.Key, withCode bool) error {
	var records []history.Line
	ended := c.jobs.Ended(keys)
	for _, key := range keys {
		record, err := c.outcome(key, ended)
		if err != nil {
			return err
		}
		records = append(records, record)
		if record.State != history.Succeeded {
			c.tell("job %s %s; %s", key, job.Failure(record), c.nextStep(key, record))
			c.result.Code = 1
			if withCode && record.ExitCode != nil {
				c.result.Code = *record.ExitCode
			}
			c.markReported(key, record.UID)
		}
	}
	if c.json {
		return c.printRecords(records)
	}
	return nil
}
