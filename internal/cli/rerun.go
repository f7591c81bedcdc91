package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"gpurun/internal/backend"
	"gpurun/internal/data/history"
	"gpurun/internal/data/state"
	"gpurun/internal/job"
	"gpurun/internal/task/program"
	"gpurun/internal/text/display"
)

// A repeat is an ended job that is to run again.
type repeat struct {
	key    state.Key
	record history.Line
	stored *job.Spec
	spec   *job.Spec
}

// doneError says that running a job again would only repeat work.
type doneError struct{ error }

func (c *call) rerun(words []string) error {
	if err := c.jobs.OpenWarily(); err != nil {
		return err
	}
	// Where the lock cannot be had, no --restore can run either.
	if unlock, err := c.jobs.Local.LockRevival(); err == nil {
		defer unlock()
	}
	repeats, err := c.repeats(words)
	if err != nil {
		return err
	}
	var ids []int64
	renamed := map[state.Key]state.Key{}
	for _, r := range repeats {
		c.warnOfUnmet(r, renamed)
		if c.dryRun {
			renamed[r.key] = r.key
			if err := c.printCommands(r.spec); err != nil {
				return err
			}
			continue
		}
		notQueued := func(key state.Key) bool {
			next, named := renamed[key]
			return named && next == ""
		}
		if slices.ContainsFunc(r.stored.After, notQueued) {
			renamed[r.key] = ""
			c.fail(fmt.Errorf("job %s is not queued again, because an earlier stage could not be", r.key))
			continue
		}
		r.spec.After, r.spec.AfterAny = c.successors(r.stored.After, renamed), c.successors(r.stored.AfterAny, renamed)
		id, err := int64(0), c.checkStart(r.spec)
		if err == nil {
			id, err = c.submit(r.spec)
		}
		renamed[r.key] = ""
		if err != nil {
			c.fail(fmt.Errorf("job %s: %w", r.key, err))
			continue
		}
		ids, renamed[r.key] = append(ids, id), state.NewKey(id, 0)
		c.noteRerun(r, id)
	}
	if left := c.dependants(repeats); len(left) > 0 {
		c.tellOfDependants(repeats, left)
	}
	if c.dryRun {
		return nil
	}
	return c.printIDs(ids)
}

// tellOfDependants gives the command that queues the whole pipeline. That leaves out a stage that
// has succeeded by then or is under way, and repeats one that has failed again.
func (c *call) tellOfDependants(repeats []repeat, left []state.Key) {
	which := "job " + listKeys(left) + " was"
	if len(left) > 1 {
		which = "jobs " + listKeys(left) + " were"
	}
	command := "gpurun --rerun"
	for _, r := range repeats {
		command += " " + string(r.key)
	}
	for _, key := range left {
		command += " " + string(key)
	}
	c.tell("%s cancelled when an earlier stage did not succeed; to run the rest of the pipeline too, use %s", which,
		command)
}

// warnOfUnmet does not refuse, since the user may have done that job's work by hand.
func (c *call) warnOfUnmet(r repeat, renamed map[state.Key]state.Key) {
	for _, old := range r.stored.After {
		if _, named := renamed[old]; named || len(c.successors([]state.Key{old}, renamed)) > 0 {
			continue
		}
		id, run := old.Split()
		tries := []state.Key{old}
		for _, later := range c.repeatsOf(id) {
			if later > id {
				tries = append(tries, state.NewKey(later, run))
			}
		}
		ended := c.jobs.Ended(tries)
		_, stranded := c.jobs.Live(old)
		succeeded := func(key state.Key) bool { return ended[key].State == history.Succeeded }
		if (stranded || len(ended) > 0) && !slices.ContainsFunc(tries, succeeded) {
			c.say(fmt.Sprintf("warning: job %s was to follow job %s, which has not succeeded; "+
				"it is rerun all the same. To run both in order, use gpurun --rerun %[2]s %[1]s", r.key, old))
		}
	}
}

// successors keeps the dependencies on jobs that have not ended, and on those that
// run again too, now or from an earlier --rerun, under their new ids.
func (c *call) successors(dependencies []state.Key, renamed map[state.Key]state.Key) (keys []state.Key) {
	for _, old := range dependencies {
		if j, live := c.jobs.Live(old); live && !j.Stranded {
			keys = append(keys, old)
		}
		id, _ := old.Split()
		for _, later := range c.repeatsOf(id) {
			j, live := c.jobs.Live(state.NewKey(later, 0))
			if live && later > id && !j.Stranded && !slices.Contains(keys, j.Key) {
				keys = append(keys, j.Key)
			}
		}
		for key, next := range renamed {
			if next != "" && (key == old || key.Sweep() == old || key == old.Sweep()) && !slices.Contains(keys, next) {
				keys = append(keys, next)
			}
		}
	}
	slices.SortFunc(keys, state.Key.Compare)
	return keys
}

// repeats lists the jobs in the order of their submission. Of several, those that
// have succeeded are left out, unless they were named by their ids.
func (c *call) repeats(words []string) (repeats []repeat, err error) {
	matches, err := c.findOnly(words, true)
	if err != nil {
		return nil, err
	}
	slices.SortFunc(matches, func(a, b backend.Match) int { return a.Key.Compare(b.Key) })
	ended := c.jobs.Ended(keysOf(matches))
	reason := errors.New("all those jobs have succeeded; name one by its id to run it again")
	claimed := map[state.Key]bool{}
	for _, m := range matches {
		if m.Ended != nil && m.Ended.State == history.Succeeded && (m.Loosely || len(matches) > 1) {
			continue
		}
		r, err := c.repeat(m.Key, ended)
		var done doneError
		switch {
		case errors.As(err, &done) && len(matches) > 1:
			c.tell("job %s needs no rerun: %v", m.Key, done)
			reason = errors.New("there is nothing to run again")
		case err != nil:
			return nil, err
		case r.claim(claimed):
			repeats = append(repeats, r)
		}
	}
	if len(repeats) == 0 {
		return nil, reason
	}
	return repeats, nil
}

// claim leaves out what another of the jobs that were named repeats already, and reports whether anything is left.
func (r repeat) claim(claimed map[state.Key]bool) bool {
	taken := func(run int64) bool {
		key := state.NewKey(r.spec.Origin, run)
		before := claimed[key]
		claimed[key] = true
		return before
	}
	if r.spec.Sweep == "" {
		return !taken(0)
	}
	r.spec.Runs = slices.DeleteFunc(r.spec.Runs, taken)
	return len(r.spec.Runs) > 0
}

func (c *call) repeat(key state.Key, ended map[state.Key]history.Line) (r repeat, err error) {
	if j, live := c.jobs.Live(key); live && !j.Stranded {
		return r, fmt.Errorf("job %s has not ended; wait for it, or cancel it first", key)
	}
	r.key = key
	r.record, err = c.outcome(key, ended)
	switch {
	case err != nil:
		return r, err
	case r.record.UID != os.Geteuid():
		return r, fmt.Errorf("job %s is not yours; only its owner can run it again", key)
	case r.record.Reservation:
		return r, fmt.Errorf("job %s was a reservation; make a new one with --reserve", key)
	}
	r.stored, err = c.jobs.Store.Spec(r.record.ID)
	if err == nil {
		r.spec = r.stored.Again(r.record.ID)
		err = c.change(r.spec)
	}
	if err == nil {
		err = c.checkAgain(r.spec)
	}
	if err == nil {
		err = c.chooseWork(r)
	}
	if err != nil {
		return r, fmt.Errorf("job %s cannot be run again: %w", key, err)
	}
	return r, nil
}

// change gives a stored spec the options of this command line, as if they had been typed for it.
func (c *call) change(spec *job.Spec) error {
	other := &call{spec: spec}
	for i, option := range c.given {
		if option.with != anything && option.long != "slurm" {
			_ = option.set(other, c.texts[i]) // the same text has been taken once
		}
	}
	if c.gave("num") && spec.Num == 0 {
		spec.Need = state.Need{Priority: spec.Priority, Limit: spec.Limit, CPUs: spec.CPUs, RAMMiB: spec.RAMMiB}
	}
	for _, flag := range []string{"max-parallel", "max-fails"} {
		if c.gave(flag) && spec.Sweep == "" {
			return fmt.Errorf("--%s is for sweeps, and this job is not one; leave it out", flag)
		}
	}
	b, err := c.jobs.For(spec)
	if err != nil {
		return err
	}
	return b.Accept(spec, c.optionNames())
}

func (c *call) checkAgain(spec *job.Spec) error {
	if spec.Claim() {
		return errors.New("it only held GPUs for a program that called gpurun.acquire(); start that program again")
	}
	if _, err := os.Stat(spec.Dir); err != nil {
		return fmt.Errorf("its directory %s is gone; make it again, or submit the job anew", display.Text(spec.Dir))
	}
	if _, err := os.Stat(spec.Input.File); spec.Input.File != "" && err != nil {
		return fmt.Errorf("its standard input is gone (%s); submit the job anew", display.Text(err.Error()))
	}
	if err := c.checkInput(spec); err != nil || spec.Sweep != "" {
		return err
	}
	return program.Check(spec, program.Name(spec.Args))
}

// rerunsName lists, in the directory of the first of them, the jobs that have repeated it.
const rerunsName = "reruns"

// repeatsOf lists those of the job, or of the one that it repeats itself.
func (c *call) repeatsOf(id int64) (ids []int64) {
	if spec, err := c.jobs.Store.Spec(id); err == nil {
		id = cmp.Or(spec.Origin, id)
	}
	listed, _ := c.jobs.Store.Read(id, rerunsName) // it may have none
	for word := range strings.FieldsSeq(string(listed)) {
		id, _ := strconv.ParseInt(word, 10, 64)
		ids = append(ids, id)
	}
	return ids
}

func (c *call) noteRerun(r repeat, id int64) {
	store := c.jobs.Store
	earlier, _ := store.Read(r.spec.Origin, rerunsName) // there is none before the first
	err := store.Write(r.spec.Origin, rerunsName, fmt.Appendln(earlier, id), false)
	if r.record.Run == 0 {
		err = errors.Join(err, c.jobs.Local.Supersede(r.record.ID))
	}
	if err != nil {
		c.say("warning: " + err.Error())
	}
	c.markReported(r.key, r.record.UID)
}

// chooseWork leaves out what has succeeded since, or is under way again. What
// succeeded itself and is named all the same is meant to be repeated.
func (c *call) chooseWork(r repeat) error {
	plan, err := r.spec.Plan()
	if err != nil {
		return err
	}
	runs := []int64{r.record.Run}
	if plan != nil && r.record.Run == 0 {
		runs = r.spec.RunList(int64(plan.Len()))
	} else if r.record.State == history.Succeeded {
		if plan != nil {
			r.spec.Runs = runs
		}
		return nil
	}
	by, example := state.NewKey(r.record.ID, 0), state.NewKey(r.record.ID, runs[0])
	for _, id := range append(c.repeatsOf(r.record.ID), r.record.ID) {
		ended, succeeded := c.jobs.Queue.EndedRuns(id), c.jobs.Local.Succeeded(id)
		runs = slices.DeleteFunc(runs, func(run int64) bool {
			j, live := c.jobs.Live(state.NewKey(id, run))
			underWay := live && !j.Stranded
			done := id >= r.record.ID && (underWay || succeeded[run] || ended[run].State == history.Succeeded)
			if done && id != r.record.ID {
				by = state.NewKey(id, 0)
			}
			return done
		})
	}
	switch {
	case len(runs) > 0 && plan != nil:
		r.spec.Runs = runs
	case len(runs) > 0:
	case by == r.key:
		return doneError{fmt.Errorf("all its runs succeeded; name one to run it again, as in %s", example)}
	default:
		return doneError{fmt.Errorf("job %s has rerun it already, and has succeeded or is under way; see gpurun "+
			"--status %[1]s", by)}
	}
	return nil
}

// dependants lists the jobs that were cancelled because these did not succeed, and have not run since.
func (c *call) dependants(repeats []repeat) (left []state.Key) {
	var failed []state.Key
	since := repeats[0].record.Submitted
	for _, r := range repeats {
		failed = append(failed, r.key, r.key.Sweep())
	}
	neverStarted := func(r history.Line) bool {
		return r.State == history.Cancelled && r.Started.IsZero() && r.Run == 0
	}
	filter := history.Filter{UID: new(os.Geteuid()), Since: since, Keep: neverStarted}
	records, _ := c.jobs.Queue.History(filter) // then none is named
	hasFailed := func(k state.Key) bool {
		return slices.Contains(failed, k) || k.Sweep() != "" && slices.Contains(failed, k.Sweep())
	}
	slices.SortFunc(records, func(a, b history.Line) int { return int(a.ID - b.ID) })
	for _, record := range records {
		key := state.NewKey(record.ID, 0)
		spec, err := c.jobs.Store.Spec(record.ID)
		dealtWith := slices.Contains(failed, key) || c.jobs.Store.Has(record.ID, rerunsName)
		if err == nil && !dealtWith && slices.ContainsFunc(spec.After, hasFailed) {
			left, failed = append(left, key), append(failed, key)
		}
	}
	return left
}
