package cli

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"gpurun/internal/backend"
	"gpurun/internal/backend/local"
	"gpurun/internal/data/history"
	"gpurun/internal/data/state"
	"gpurun/internal/job"
	"gpurun/internal/text/display"
)

// find reads words as jobs, live or ended.
func (c *call) find(words []string) ([]backend.Match, error) {
	if err := c.jobs.Refresh(); err != nil {
		return nil, err
	}
	return c.jobs.Find(words)
}

// findOnly is find for an action that has no use for some of those that a name means.
func (c *call) findOnly(words []string, ended bool) ([]backend.Match, error) {
	matches, err := c.find(words)
	if err != nil || len(matches) == 0 {
		return nil, err
	}
	useful := slices.DeleteFunc(slices.Clone(matches), func(m backend.Match) bool {
		return m.ByName && (m.Ended != nil) != ended
	})
	switch {
	case len(useful) > 0:
		return useful, nil
	case len(matches) == 1:
		return matches, nil // the action will say what is wrong with it
	case ended:
		return nil, fmt.Errorf("none of those jobs has ended (%s); see gpurun --status", listKeys(keysOf(matches)))
	}
	return nil, backend.ErrNone
}

// findOne takes the live ones of those that a name means, if there are any. With no words it is the latest.
func (c *call) findOne(words []string) (state.Key, error) {
	matches, err := c.find(words)
	if err != nil {
		return "", err
	}
	if len(words) == 0 {
		return c.latest()
	}
	live := slices.DeleteFunc(slices.Clone(matches), func(m backend.Match) bool { return m.Ended != nil })
	otherName := func(m backend.Match) bool { return m.Ended.Name != matches[0].Ended.Name }
	if len(live) > 0 {
		matches = live
	} else if !slices.ContainsFunc(matches, otherName) {
		matches = matches[len(matches)-1:]
	}
	if len(matches) > 1 {
		return "", fmt.Errorf("that names %d jobs (%s); give the id of one", len(matches), listKeys(keysOf(matches)))
	}
	return matches[0].Key, nil
}

// latest is the last job that the user submitted.
func (c *call) latest() (key state.Key, err error) {
	ids, _ := c.jobs.Store.IDs() // with no home there are none
	for _, j := range c.jobs.Mine() {
		if id, _ := j.Key.Split(); !j.Reserve {
			ids = append(ids, id)
		}
	}
	if len(ids) == 0 {
		return "", backend.ErrNone
	}
	return state.NewKey(slices.Max(ids), 0), nil
}

func keysOf(matches []backend.Match) []state.Key {
	keys := make([]state.Key, len(matches))
	for i, m := range matches {
		keys[i] = m.Key
	}
	return keys
}

func listKeys(keys []state.Key) string {
	const shown = 8
	var words []string
	for _, key := range keys[:min(len(keys), shown)] {
		words = append(words, string(key))
	}
	if len(keys) > shown {
		words = append(words, "...")
	}
	return strings.Join(words, ", ")
}

// ownLive finds a job that has not ended, and that the caller may act on.
func (c *call) ownLive(key state.Key) (job.Listing, error) {
	j, live := c.jobs.Live(key)
	if !live {
		record, err := c.outcome(key, c.jobs.Ended([]state.Key{key}))
		if err == nil {
			err = fmt.Errorf("job %s has already ended (%s); see gpurun --history", key, display.Text(record.State))
		}
		return j, err
	}
	if !mayTouch(j.UID) {
		return j, local.NotYours(&state.Job{Key: key, UID: j.UID})
	}
	return j, nil
}

// findStarted finds the jobs for a request to their keepers, or refuses them all.
func (c *call) findStarted(words []string) ([]state.Key, error) {
	matches, err := c.findOnly(words, false)
	keys := keysOf(matches)
	for _, key := range keys {
		switch j, err := c.ownLive(key); {
		case err != nil:
			return nil, err
		case j.ToCome:
			return nil, fmt.Errorf("run %s has not started; name its whole sweep, job %s", key, key.Sweep())
		case j.Stranded:
			return nil, cutOff(key)
		}
	}
	return keys, err
}

// chooseUser has --user decide whose jobs a name, or no name at all, means.
func (c *call) chooseUser() (err error) {
	switch c.user {
	case "":
	case "all":
		c.jobs.Whose = backend.Everybody
	default:
		c.jobs.Whose, err = lookUpUser(c.user)
	}
	return err
}

func isRoot() bool { return os.Geteuid() == 0 }

func mayTouch(uid int) bool { return uid == os.Geteuid() || isRoot() }

// outcome picks a job's line from those that were looked up, or says why it has none.
func (c *call) outcome(key state.Key, ended map[state.Key]history.Line) (history.Line, error) {
	record, found := ended[key]
	if found {
		return record, nil
	}
	if id, run := key.Split(); run == 0 && c.jobs.Store.Unfinished(id) {
		return record, cutOff(key)
	}
	sweep, _ := c.jobs.Queue.Ended(key.Sweep())
	if j, _ := c.jobs.Live(key.Sweep()); j.Stranded {
		return record, fmt.Errorf("run %s has not started, and %w", key, cutOff(key.Sweep()))
	}
	if sweep.Runs > 0 {
		return record, fmt.Errorf("job %s has ended, and never started a run %s; "+
			"gpurun --rerun %[1]s queues those that did not succeed", key.Sweep(), key)
	}
	if s, err := c.jobs.Queue.Peek(); err == nil && s.Job(key) != nil {
		return record, fmt.Errorf("job %s has ended, but the queue cannot record that just now; see gpurun --doctor",
			key)
	}
	return record, noSuchJob(key)
}

func cutOff(key state.Key) error {
	return fmt.Errorf("job %s was cut off by a crash or a reboot; bring it back with gpurun --restore", key)
}

func noSuchJob(key state.Key) error {
	return fmt.Errorf("there is no job %s; see gpurun --status and --history", key)
}

// enclosing lists the jobs that this process is part of.
func (c *call) enclosing() (keys []state.Key) {
	s, err := c.jobs.Queue.Peek()
	if err != nil {
		return nil
	}
	if j := c.jobs.Queue.Enclosing(s, os.Getenv(state.TagVariable)); j != nil {
		for ; j != nil && !slices.Contains(keys, j.Key); j = s.Job(j.Parent) {
			keys = append(keys, j.Key, j.Key.Sweep())
		}
	}
	return keys
}
