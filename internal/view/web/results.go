package web

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"gpurun/internal/data/history"
	"gpurun/status"
)

// result is all that the page is told of an ended job. Another machine's
// --history --json is decoded into it, which drops what only an owner may see.
type result struct {
	Host          string            `json:"host,omitempty"`
	ID            int64             `json:"id"`
	Run           *int64            `json:"run"`
	Name          string            `json:"name"`
	User          string            `json:"user"`
	State         string            `json:"state"`
	Command       []string          `json:"command"`
	Params        map[string]string `json:"params"`
	Submitted     time.Time         `json:"submitted"`
	Started       time.Time         `json:"started,omitzero"`
	Ended         time.Time         `json:"ended"`
	ExitCode      *int              `json:"exit_code"`
	Reason        string            `json:"reason"`
	RanSeconds    float64           `json:"ran_seconds"`
	PeakMemoryMiB *int64            `json:"peak_memory_mib"`
	Runs          int64             `json:"runs"`
}

func resultOf(r history.Line) result {
	job := result{
		ID: r.ID, Name: r.Name, User: r.Owner(), State: r.State, Command: r.Command, Submitted: r.Submitted, Started: r.Started, Ended: r.Ended,
		ExitCode: r.ExitCode, Reason: r.Reason, RanSeconds: r.Ran.Seconds(), PeakMemoryMiB: r.PeakMiB, Runs: r.Runs,
	}
	if r.Run != 0 {
		job.Run, job.Params = &r.Run, map[string]string{}
	}
	for _, param := range r.Params {
		if name, value, _ := strings.Cut(param, "="); job.Run != nil {
			job.Params[name] = value
		}
	}
	return job
}

// key is the same for a sweep and its runs.
func (r result) key() string {
	return strings.TrimPrefix(r.Host+":"+strconv.FormatInt(r.ID, 10), ":")
}

func (r result) run() int64 { return *cmp.Or(r.Run, new(int64)) }

func (r result) failed() bool { return history.Line{State: r.State}.Fails() }

// record has what history.Failures goes by.
func (r result) record() history.Line {
	record := history.Line{ID: r.ID, Run: r.run(), State: r.State, Started: r.Started, ExitCode: r.ExitCode, Reason: r.Reason}
	for _, name := range slices.Sorted(maps.Keys(r.Params)) {
		record.Params = append(record.Params, name+"="+r.Params[name])
	}
	return record
}

type tally struct {
	Succeeded int `json:"succeeded"`
	Failed    int `json:"failed"`
	Cancelled int `json:"cancelled"`
}

func (t tally) with(r result) tally {
	switch {
	case r.failed():
		t.Failed++
	case r.State == history.Cancelled:
		t.Cancelled++
	default:
		t.Succeeded++
	}
	return t
}

// question picks the jobs and sweeps that ended in a period, or one sweep's runs.
type question struct {
	from   time.Time
	last   int
	user   string
	failed bool
	sweep  string // a key
	id     int64  // its number
}

func parseQuestion(query url.Values) (q question, err error) {
	since, last, err := parseQuery(query)
	q = question{last: last, user: query.Get("user"), sweep: query.Get("sweep")}
	if err != nil {
		return q, err
	}
	q.failed, err = strconv.ParseBool(cmp.Or(query.Get("failed"), "0"))
	if err != nil {
		return q, fmt.Errorf("failed: %q is neither 1 nor 0", query.Get("failed"))
	}
	if q.sweep != "" {
		q.id, err = strconv.ParseInt(q.sweep[strings.LastIndexByte(q.sweep, ':')+1:], 10, 64)
		if err != nil || q.id <= 0 {
			return q, fmt.Errorf("sweep: %q is not a job's id", q.sweep)
		}
	} else if since > 0 {
		q.from = time.Now().Add(-since)
	}
	return q, nil
}

type resultsAnswer struct {
	Version  int               `json:"version"`
	Jobs     []result          `json:"jobs"`     // newest first, or a sweep's runs in order
	Matched  int               `json:"matched"`  // of which Jobs is the first so many
	Sweep    *result           `json:"sweep"`    // the one that was asked for, if it has ended
	Failures []history.Failure `json:"failures"` // of its runs, by causes that need no log
	Tallies  map[string]tally  `json:"tallies"`  // of each sweep's ended runs, by key
	Users    []string          `json:"users"`
	Warnings []string          `json:"warnings"`
}

// answer takes each machine's results oldest first.
func (q question) answer(results []result, warnings []string) ([]byte, error) {
	a := resultsAnswer{Version: status.Version, Jobs: []result{}, Tallies: map[string]tally{}, Warnings: append([]string{}, warnings...)}
	results = latest(results)
	var asked []history.Line
	over := map[string]bool{}
	for _, r := range slices.Backward(results) {
		if r.Run == nil {
			over[r.key()] = true
			continue
		}
		a.Tallies[r.key()] = a.Tallies[r.key()].with(r)
		if r.key() == q.sweep {
			asked = append(asked, r.record())
		}
	}
	a.Failures = history.Failures(asked, nil)
	users := map[string]bool{}
	for _, r := range results {
		runs := a.Tallies[r.key()]
		if r.Run == nil && r.Runs > 0 && r.State == history.Failed {
			// Older versions count a cancelled run as a failed one, in the reason too.
			r.Reason = ""
			if runs.Failed == 0 && int64(runs.Succeeded+runs.Cancelled) == r.Runs {
				r.State = history.Cancelled
			}
		}
		if r.Run == nil && r.key() == q.sweep {
			a.Sweep = &r
		}
		if r.Ended.Before(q.from) || q.sweep != "" && r.key() != q.sweep {
			continue
		}
		users[r.User] = true
		failed := r.failed() || r.Run == nil && runs.Failed > 0
		// A sweep stands for its runs once it has ended. Until then its failures are listed.
		listed := (r.Run != nil) == (q.sweep != "") || r.Run != nil && failed && !over[r.key()]
		if listed && (q.user == "" || r.User == q.user) && (failed || !q.failed) {
			a.Jobs = append(a.Jobs, r)
		}
	}
	slices.SortStableFunc(a.Jobs, func(a, b result) int {
		if q.sweep != "" {
			return cmp.Compare(a.run(), b.run())
		}
		return b.Ended.Compare(a.Ended)
	})
	a.Matched, a.Users = len(a.Jobs), slices.AppendSeq([]string{}, maps.Keys(users))
	slices.Sort(a.Users)
	a.Jobs = a.Jobs[:min(cmp.Or(q.last, a.Matched), a.Matched)]
	return encode(a)
}

// latest drops the record of a job that was lost, if it was restored and has ended since.
func latest(results []result) (kept []result) {
	type identity struct {
		key string
		run int64
	}
	seen := map[identity]bool{}
	for _, r := range slices.Backward(results) {
		if id := (identity{r.key(), r.run()}); !seen[id] || r.State != history.Lost {
			seen[id], kept = true, append(kept, r)
		}
	}
	return kept
}

func (h *handler) results(query url.Values) ([]byte, error) {
	q, err := parseQuestion(query)
	if err != nil {
		return nil, badRequest{err}
	}
	if h.source.Fleet != nil {
		return q.answer(h.resultsOfHosts(q.from))
	}
	h.turn.Lock()
	defer h.turn.Unlock()
	// A sweep's counts take in its runs from before the period.
	filter := history.Filter{Since: q.from, ID: q.id}
	reachBack := func(isSweep bool, submitted time.Time) {
		if isSweep && submitted.Before(filter.Since) {
			filter.Since = submitted
		}
	}
	for _, job := range h.report.Jobs {
		reachBack(job.Sweep != nil, job.Submitted)
	}
	var records []history.Line
	h.read(func() {
		records, err = h.source.History(filter)
		read := filter.Since
		for _, r := range records {
			reachBack(r.Runs > 0 && !r.Ended.Before(q.from), r.Submitted)
		}
		if filter.Since.Before(read) {
			records, err = h.source.History(filter)
		}
	})
	if err != nil {
		return nil, err
	}
	results := make([]result, len(records))
	for i, record := range records {
		results[i] = resultOf(record)
	}
	if err := h.source.Unread(); err != nil {
		return q.answer(results, []string{err.Error()})
	}
	return q.answer(results, nil)
}
