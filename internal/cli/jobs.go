package cli

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"gpurun/internal/backend/local"
	"gpurun/internal/pool/history"
	"gpurun/internal/pool/state"
	"gpurun/internal/user/value"
	"gpurun/internal/view/display"
)

// A scope says where a name pattern is looked for.
type scope int

const (
	live        scope = iota
	liveOrEnded       // among the ended only if no live job matches
	ended
)

func parseJobs(words []string) (jobs []value.Job, err error) {
	for _, word := range words {
		if err := addJobs(&jobs, word); err != nil {
			return nil, err
		}
	}
	return jobs, nil
}

// findJobs turns ids and name patterns into keys. An id is taken on trust.
func (c *call) findJobs(s *state.State, jobs []value.Job, where scope) ([]state.Key, error) {
	var keys []state.Key
	seen := map[state.Key]bool{}
	for _, job := range jobs {
		found := []state.Key{state.NewKey(job.ID, job.Run)}
		if job.Pattern != "" {
			if found = nil; where != ended {
				found = append(c.matchLive(s, job), c.matchInSlurm(job)...)
			}
			if found == nil && where != live {
				c.slurmJobs(lately) // which records those that Slurm has finished
				found = c.matchEnded(job)
			}
		}
		if found == nil && job.Pattern == "all" {
			return nil, errors.New("none of your jobs is named all; for every one of them, write '*'")
		}
		if found == nil && job.Pattern == "*" {
			return nil, errors.New("you have no such jobs; see gpurun --status and --history")
		}
		if found == nil {
			return nil, fmt.Errorf("none of your jobs is named %s; see gpurun --status and --history", display.Command([]string{job.Pattern}))
		}
		for _, key := range found {
			// A run is covered by its sweep.
			if !seen[key] && (job.Pattern == "" || !seen[key.Sweep()]) {
				seen[key], keys = true, append(keys, key)
			}
		}
	}
	return keys, nil
}

func (c *call) matchLive(s *state.State, job value.Job) (keys []state.Key) {
	for _, j := range s.Jobs {
		switch {
		case j.UID != os.Geteuid():
		case job.Matches(j.Describe().Name):
			keys = append(keys, j.Key)
		case j.Sweep != nil && j.Sweep.Left > 0:
			keys = append(keys, local.RunsNamed(c.store(), c.queue, j.Key, job.Matches)...)
		}
	}
	return keys
}

// matchEnded finds the latest job of each name that matches.
func (c *call) matchEnded(job value.Job) (keys []state.Key) {
	records, _ := c.readHistory(history.Filter{UID: new(os.Geteuid()), Keep: func(r history.Record) bool { return r.Name != "" && job.Matches(r.Name) }})
	seen := map[string]bool{}
	for _, record := range slices.Backward(records) {
		if !seen[record.Name] {
			seen[record.Name], keys = true, append(keys, state.NewKey(record.ID, record.Run))
		}
	}
	slices.SortFunc(keys, state.Key.Compare)
	return keys
}

func (c *call) findJob(s *state.State, jobs []value.Job, where scope) (state.Key, error) {
	keys, err := c.findJobs(s, jobs, where)
	if err != nil {
		return "", err
	}
	if len(keys) > 1 {
		return "", fmt.Errorf("that names %d jobs (%s); give the id of one", len(keys), listKeys(keys))
	}
	return keys[0], nil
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

// lookUp reads an action's words as jobs.
func (c *call) lookUp(words []string, where scope) (*state.State, []state.Key, error) {
	jobs, err := parseJobs(words)
	if err != nil {
		return nil, nil, err
	}
	s, err := c.snapshot()
	if err != nil {
		return nil, nil, err
	}
	keys, err := c.findJobs(s, jobs, where)
	return s, keys, err
}

// ownLive finds a job in the queue that the caller may act on.
func (c *call) ownLive(s *state.State, key state.Key) (*state.Job, error) {
	j := s.Job(key)
	if j == nil && s.Job(key.Sweep()) != nil && c.toCome(s, key) {
		return nil, fmt.Errorf("run %s has not started; name its whole sweep, job %s", key, key.Sweep())
	}
	if j == nil {
		return nil, c.notLive(key)
	}
	if !mayTouch(j.UID) {
		return nil, local.NotYours(j)
	}
	return j, nil
}

func isRoot() bool { return os.Geteuid() == 0 }

func mayTouch(uid int) bool { return uid == os.Geteuid() || isRoot() }

func (c *call) notLive(key state.Key) error {
	if record, found := c.queue.Ended(key); found {
		return fmt.Errorf("job %s has already ended (%s); see gpurun --history", key, display.Text(record.State))
	}
	return noSuchJob(key)
}

func noSuchJob(key state.Key) error {
	return fmt.Errorf("there is no job %s; see gpurun --status and --history", key)
}

// toCome reports whether key is a run that a live sweep has yet to start.
func (c *call) toCome(s *state.State, key state.Key) bool {
	sweep := s.Job(key.Sweep())
	if sweep == nil || sweep.Sweep == nil || sweep.Sweep.Left == 0 || s.Job(key) != nil {
		return c.inSlurm(key)
	}
	id, run := key.Split()
	if _, hasEnded := c.queue.Ended(key); hasEnded {
		return false
	}
	if spec, err := local.LoadSpec(c.store(), id); err == nil && sweep.UID == os.Geteuid() && spec.Runs != nil {
		return slices.Contains(spec.Runs, run)
	}
	return run <= sweep.Sweep.Total
}
