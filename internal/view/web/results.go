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
	"gpurun/internal/text/display"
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
	CauseClass    string            `json:"cause_class"`
	Cause         string            `json:"cause"` // as anybody may see it: another machine's is replaced
	RanSeconds    float64           `json:"ran_seconds"`
	PeakMemoryMiB *int64            `json:"peak_memory_mib"`
	Runs          int64             `json:"runs"`
}

func resultOf(r history.Line) result {
	return result{
		ID: r.ID, Run: display.NullIfZero(r.Run), Name: r.Name, User: r.Owner(), State: r.State, Command: r.Command,
		Params: history.Values(r.Params), Submitted: r.Submitted, Started: r.Started, Ended: r.Ended,
		ExitCode: r.ExitCode, Reason: r.Reason, CauseClass: r.CauseClass,
		RanSeconds: r.Ran.Seconds(), PeakMemoryMiB: r.PeakMiB, Runs: r.Runs,
	}
}

// key is the same for a sweep and its runs.
func (r result) key() string {
	return strings.TrimPrefix(r.Host+":"+strconv.FormatInt(r.ID, 10), ":")
}

func (r result) run() int64 { return *cmp.Or(r.Run, new(int64)) }

func (r result) failed() bool { return history.Line{State: r.State}.Fails() }

// verdict has what a cause goes by.
func (r result) verdict() history.Line {
	return history.Line{
		ID: r.ID, Run: r.run(), State: r.State, Started: r.Started,
		ExitCode: r.ExitCode, Reason: r.Reason, CauseClass: r.CauseClass,
	}
}

// record has the run's values too.
func (r result) record() history.Line {
	record := r.verdict()
	for _, name := range slices.Sorted(maps.Keys(r.Params)) {
		record.Params = append(record.Params, name+"="+r.Params[name])
	}
	return record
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

func (h *handler) results(query url.Values) ([]byte, error) {
	q, err := parseQuestion(query)
	if err != nil {
		return nil, badRequest{err}
	}
	if h.source.Fleet != nil {
		results, warnings := h.resultsOfHosts(q.from)
		answer := q.answer(slices.Values(latest(results)))
		answer.Warnings = append(answer.Warnings, warnings...)
		return encode(answer)
	}
	h.turn.Lock()
	defer h.turn.Unlock()
	var answer resultsAnswer
	h.read(func() {
		answer = q.answer(func(yield func(result) bool) { err = h.walkResults(q, yield) })
	})
	if err != nil {
		return nil, err
	}
	if err := h.source.Unread(); err != nil {
		answer.Warnings = append(answer.Warnings, err.Error())
	}
	return encode(answer)
}

// walkResults gives what has ended in the period, the newest first, and then its sweeps' earlier runs.
func (h *handler) walkResults(q question, yield func(result) bool) error {
	older, oldest, more := map[int64]bool{}, q.from, true
	reachBack := func(id int64, submitted time.Time) {
		if submitted.Before(q.from) {
			older[id] = true
		}
		if submitted.Before(oldest) {
			oldest = submitted
		}
	}
	for _, job := range h.report.Jobs {
		if job.Sweep != nil {
			reachBack(job.ID, job.Submitted)
		}
	}
	err := h.source.History(history.Filter{Since: q.from, ID: q.id}, func(r history.Line) bool {
		if r.Runs > 0 {
			reachBack(r.ID, r.Submitted)
		}
		more = yield(resultOf(r))
		return more
	})
	if err != nil || !more || len(older) == 0 {
		return err
	}
	theirRuns := history.Filter{Since: oldest, Key: func(id, run int64) bool { return run > 0 && older[id] }}
	return h.source.History(theirRuns, func(r history.Line) bool {
		return !r.Ended.Before(q.from) || yield(resultOf(r))
	})
}
