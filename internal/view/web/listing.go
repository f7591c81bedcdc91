package web

import (
	"cmp"
	"iter"
	"maps"
	"regexp"
	"slices"
	"sync"

	"gpurun/internal/data/history"
	"gpurun/status"
)

type resultsAnswer struct {
	Version  int              `json:"version"`
	Jobs     []result         `json:"jobs"`    // newest first, or a sweep's runs in order
	Matched  int              `json:"matched"` // of which Jobs has the newest, or the failures first
	Tallies  map[string]tally `json:"tallies"` // of each sweep's ended runs, by key
	Users    []string         `json:"users"`
	Warnings []string         `json:"warnings"`

	// These are of the sweep that was asked for.
	Sweep     *result           `json:"sweep"`     // if it has ended
	Failures  []history.Failure `json:"failures"`  // by causes that need no log
	Varying   []string          `json:"varying"`   // the --each names that have had several values
	Unstarted int               `json:"unstarted"` // runs that were cancelled with it, and have no record
}

type tally struct {
	Succeeded int            `json:"succeeded"`
	Failed    int            `json:"failed"`
	Cancelled int            `json:"cancelled"`
	Causes    map[string]int `json:"causes"`
}

func (t tally) with(r result) tally {
	switch {
	case r.failed():
		if t.Causes == nil {
			t.Causes = map[string]int{}
		}
		t.Failed++
		t.Causes[r.Cause]++
	case r.State == history.Cancelled:
		t.Cancelled++
	default:
		t.Succeeded++
	}
	return t
}

// A listing gathers an answer. Of a long history it holds only the sweeps, and the jobs that it may yet list.
type listing struct {
	question
	resultsAnswer
	sweeps      []result
	over        map[string]bool
	users       map[string]bool
	firstValues map[string]string
}

// answer takes each machine's results newest first.
func (q question) answer(results iter.Seq[result]) resultsAnswer {
	l := listing{question: q, over: map[string]bool{}, users: map[string]bool{}, firstValues: map[string]string{}}
	l.resultsAnswer = resultsAnswer{
		Version: status.Version, Jobs: []result{}, Tallies: map[string]tally{}, Warnings: []string{},
		Varying: []string{},
	}
	l.Failures = history.GroupFailures(func(yield func(history.Line) bool) {
		for r := range results {
			l.add(r)
			if r.Run != nil && r.key() == q.sweep && !yield(r.record()) {
				return
			}
		}
	}, nil)
	for _, group := range l.Failures {
		slices.Sort(group.Runs)
	}
	for _, sweep := range l.sweeps {
		l.addSweep(sweep)
	}
	l.cut()
	if q.sweep != "" {
		slices.SortStableFunc(l.Jobs, func(a, b result) int { return cmp.Compare(a.run(), b.run()) })
	}
	l.Users = append([]string{}, slices.Sorted(maps.Keys(l.users))...)
	return l.resultsAnswer
}

func (l *listing) add(r result) {
	if l.sweep != "" && r.key() != l.sweep {
		return
	}
	r.Cause = r.verdict().Cause(history.Output{})
	switch {
	case r.Runs > 0:
		l.sweeps, l.over[r.key()] = append(l.sweeps, r), true
	case r.Run == nil && l.sweep != "":
		l.Sweep = &r
	case r.Run == nil:
		l.list(r, r.failed())
	case l.sweep != "":
		l.Tallies[r.key()] = l.Tallies[r.key()].with(r)
		l.compareValues(r)
		l.list(r, r.failed())
	default:
		l.Tallies[r.key()] = l.Tallies[r.key()].with(r)
		// A sweep stands for its runs once it has ended. Until then its failures are listed.
		if r.failed() && !l.over[r.key()] {
			l.list(r, true)
		}
	}
}

func (l *listing) compareValues(r result) {
	for name, value := range r.Params {
		first, seen := l.firstValues[name]
		if !seen {
			l.firstValues[name] = value
		} else if value != first && !slices.Contains(l.Varying, name) {
			l.Varying = append(l.Varying, name)
		}
	}
}

// addSweep comes once its runs are counted.
func (l *listing) addSweep(r result) {
	runs := l.Tallies[r.key()]
	unrecorded := max(int(r.Runs)-runs.Succeeded-runs.Failed-runs.Cancelled, 0)
	switch {
	case r.State == history.Cancelled:
		runs.Cancelled += unrecorded
		l.Tallies[r.key()] = runs
	case r.State == history.Failed && runs.Failed == 0 && unrecorded == 0:
		r.State = history.Cancelled // older versions count a cancelled run as a failed one
	default:
		unrecorded = 0
	}
	r.Cause, r.Reason = "", countInReason().ReplaceAllString(r.Reason, "")
	if l.sweep == "" {
		l.list(r, r.failed() || runs.Failed > 0)
	} else if l.Sweep == nil {
		l.Sweep, l.Unstarted = &r, unrecorded
	}
}

// countInReason finds what a sweep's tally says better.
var countInReason = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^\d+ of \d+ runs (failed|did not succeed)(; |$)`)
})

func (l *listing) list(r result, failed bool) {
	if r.Ended.Before(l.from) {
		return
	}
	l.users[r.User] = true
	if l.user != "" && r.User != l.user || l.failed && !failed {
		return
	}
	l.Matched++
	l.Jobs = append(l.Jobs, r)
	if l.last > 0 && len(l.Jobs)/2 > l.last {
		l.cut()
	}
}

// cut keeps as many jobs as were asked for: the newest, or of a sweep the failures first.
func (l *listing) cut() {
	rank := func(r result) int {
		if r.failed() {
			return 0
		}
		return 1
	}
	slices.SortStableFunc(l.Jobs, func(a, b result) int {
		if l.sweep != "" {
			return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a.run(), b.run()))
		}
		return b.Ended.Compare(a.Ended)
	})
	if l.last > 0 {
		l.Jobs = l.Jobs[:min(l.last, len(l.Jobs))]
	}
}
