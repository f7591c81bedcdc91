package cli

import (
	"fmt"
	"os"
	"slices"
	"time"

	"gpurun/internal/backend"
	"gpurun/internal/data/history"
	"gpurun/internal/data/state"
	"gpurun/internal/job"
	"gpurun/internal/text/display"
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
	spareMemory()
	matches, err := c.find(words)
	if err != nil {
		return err
	}
	keys, left := keysOf(matches), state.Key("")
	if len(words) == 0 {
		keys, left, err = c.awaitMine(deadline)
	} else {
		err = c.checkAwaitable(keysOf(slices.DeleteFunc(matches, func(m backend.Match) bool { return m.Ended != nil })))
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
	ends := c.jobs.LookUp(over)
	defer ends.Close()
	for _, key := range over {
		if _, ended := ends.Line(key); !ended {
			_, err := c.outcome(key, nil)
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
			_, inSweep := c.jobs.Live(j.Key.Sweep())
			if !j.Reserve && !inSweep && !slices.Contains(ours, j.Key) && !seen[j.Key] {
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
	dir, err := c.jobs.Queue.Lasting()
	if err != nil {
		return nil
	}
	filter := history.Filter{UID: new(os.Geteuid()), Since: since, Wordless: true}
	filter.Key = func(_, run int64) bool { return run == 0 }
	seen := map[int64]bool{}
	_ = history.WalkBack(dir, filter, func(r history.Line) bool { // what cannot be read is not known
		latest := !seen[r.ID]
		seen[r.ID] = true
		if !latest || r.State == history.Succeeded || c.jobs.Store.Has(r.ID, reportedName) {
			return true
		}
		spec, err := c.jobs.Store.Spec(r.ID)
		if err == nil && spec.Detached && (len(enclosing) == 0 || slices.Contains(enclosing, spec.From)) {
			keys = append(keys, state.NewKey(r.ID, 0))
		}
		return true
	})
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
	ends := c.jobs.LookUp(keys)
	defer ends.Close()
	for _, key := range keys {
		record, ended := ends.Line(key)
		if !ended {
			_, err := c.outcome(key, nil)
			return err
		}
		if record.State == history.Succeeded {
			continue
		}
		if !c.json {
			c.tell("job %s %s; %s", key, c.whatHappened(record), c.nextStep(key, record))
		}
		c.result.Code = 1
		if withCode && record.ExitCode != nil {
			c.result.Code = *record.ExitCode
		}
		c.markReported(key, record.UID)
	}
	if !c.json {
		return nil
	}
	return c.streamRecords(c.revealed(func(yield func(history.Line) bool) {
		for _, key := range keys {
			if record, _ := ends.Line(key); !yield(record) {
				return
			}
		}
	}), new(error))
}

// whatHappened says how a job did not succeed. Of a sweep, it says what became of its runs.
func (c *call) whatHappened(record history.Line) string {
	if record.Runs > 0 && record.State == history.Failed && record.Reason != "" {
		return job.Failure(record) + ": " + display.Text(record.Reason)
	}
	return job.Failure(record)
}
