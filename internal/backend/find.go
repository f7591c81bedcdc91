package backend

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"gpurun/internal/data/history"
	"gpurun/internal/data/state"
	"gpurun/internal/text/display"
	"gpurun/internal/text/value"
)

// Match is a job that a word has named.
type Match struct {
	Key     state.Key
	ByName  bool
	Loosely bool          // by a pattern
	Ended   *history.Line // if it was found by name in the history
}

// names is the user's jobs that some words may mean by name.
type names struct {
	exact    map[string]bool
	patterns []value.Job
	jobs     []named // in order, once they are read
	read     bool
}

func newNames(words []string) *names {
	n := &names{exact: map[string]bool{}}
	for _, word := range words {
		n.exact[word] = true
		items, _ := value.Jobs(word) // it may be a name all the same
		for _, item := range items {
			n.exact[item.String()] = true
			if item.Wild() {
				n.patterns = append(n.patterns, item)
			}
		}
	}
	return n
}

func (n *names) mayMean(name string) bool {
	return name != "" && (n.exact[name] || masked(name) || slices.ContainsFunc(n.patterns, func(item value.Job) bool { return item.Matches(name) }))
}

type named struct {
	Match
	name      string // as its owner gave it
	shown     string
	submitted time.Time
}

// Find is how every action turns words into jobs, after a Refresh.
//
// A number is an id if there is such a job. A name means the user's jobs that have
// it, or else those that it matches as a pattern: the live ones, and those that have
// ended unless another of their name was submitted afterwards.
func (j *Jobs) Find(words []string) (matches []Match, err error) {
	seen := map[state.Key]bool{}
	j.names = newNames(words)
	for _, word := range words {
		items, err := value.Jobs(word)
		if (err != nil || len(items) > 1 || items[0].String() != word) && len(j.called(word)) > 0 {
			items, err = []value.Job{{Pattern: word}}, nil
		}
		if err != nil {
			return nil, err
		}
		for _, item := range items {
			found, err := j.findItem(item)
			if err != nil {
				return nil, err
			}
			for _, m := range found {
				// A run is covered by its sweep.
				if !seen[m.Key] && (!m.ByName || !seen[m.Key.Sweep()]) {
					seen[m.Key], matches = true, append(matches, m)
				}
			}
		}
	}
	return matches, nil
}

func (j *Jobs) findItem(item value.Job) ([]Match, error) {
	key := state.NewKey(item.ID, item.Run)
	if _, live := j.Live(key); item.Pattern == "" && live {
		return []Match{{Key: key}}, nil
	}
	if item.Pattern == "" {
		if _, ended := j.Queue.Ended(key); ended || len(j.called(item.String())) == 0 {
			return []Match{{Key: key}}, nil
		}
	}
	found := j.called(item.String())
	if found == nil {
		// A booking may have been hard to get, so no pattern catches one by the way.
		found = slices.DeleteFunc(j.matching(item.Matches), func(m Match) bool { return j.live[m.Key].Booking })
		for i := range found {
			found[i].Loosely = true
		}
	}
	switch {
	case len(found) > 0:
		return found, nil
	case item.Pattern == "all":
		return nil, errors.New("none of your jobs is named all; for every one of them, write '*'")
	case item.Pattern == "*":
		return nil, ErrNone
	case strings.HasSuffix(strings.TrimRight(item.Pattern, "0123456789"), "."):
		return nil, fmt.Errorf("none of your jobs is named %s; a run goes by its sweep's id, as in 8.1, which gpurun --history shows", display.Command([]string{item.Pattern}))
	}
	return nil, fmt.Errorf("none of your jobs is named %s; see gpurun --status and --history", display.Command([]string{item.Pattern}))
}

// ErrNone says that there are no jobs for an action.
var ErrNone = errors.New("you have no such jobs; see gpurun --status and --history")

func (j *Jobs) called(name string) []Match {
	return j.matching(func(other string) bool { return other == name && strings.TrimSpace(name) != "" })
}

func (j *Jobs) matching(matches func(name string) bool) (found []Match) {
	if !j.names.read {
		j.names.jobs, j.names.read = j.readNames(), true
	}
	for _, n := range j.names.jobs {
		if matches(n.name) || matches(n.shown) {
			found = append(found, n.Match)
		}
	}
	return found
}

func (j *Jobs) readNames() (all []named) {
	for _, l := range j.Mine() {
		j.addRuns(l.Key)
	}
	known, latest := map[state.Key]bool{}, map[string]time.Time{}
	add := func(n named) {
		if !known[n.Key] {
			known[n.Key], all = true, append(all, n)
		}
		if n.submitted.After(latest[n.name]) {
			latest[n.name] = n.submitted
		}
	}
	for _, l := range j.Mine() {
		add(named{Match{Key: l.Key, ByName: true}, j.ownName(l.Key, l.UID, l.Name), l.Name, l.Submitted})
	}
	filter := history.Filter{Name: j.names.mayMean}
	if j.Whose != Everybody {
		filter.UID = &j.Whose
	}
	records, _ := j.Queue.History(filter) // then only the live are found
	for i, r := range slices.Backward(records) {
		key := state.NewKey(r.ID, r.Run)
		add(named{Match{Key: key, ByName: true, Ended: &records[i]}, j.ownName(key, r.UID, r.Name), r.Name, r.Submitted})
	}
	all = slices.DeleteFunc(all, func(n named) bool {
		return n.Ended != nil && latest[n.name].After(n.submitted) && !latest[n.name].Before(n.Ended.Ended.Truncate(time.Millisecond))
	})
	slices.SortFunc(all, func(a, b named) int { return a.Key.Compare(b.Key) })
	return all
}

// Ended looks jobs up in the history. One that is not there is not in the result.
func (j *Jobs) Ended(keys []state.Key) map[state.Key]history.Line {
	const few = 8 // that are quicker to find one by one
	found, wanted := map[state.Key]history.Line{}, map[[2]int64]bool{}
	for _, key := range keys {
		if id, run := key.Split(); len(keys) > few {
			wanted[[2]int64{id, run}] = true
			continue
		}
		if record, ended := j.Queue.Ended(key); ended {
			found[key] = record
		}
	}
	if len(keys) > few {
		records, _ := j.Queue.History(history.Filter{Key: func(id, run int64) bool { return wanted[[2]int64{id, run}] }}) // what cannot be read is missing
		for _, r := range records {
			found[state.NewKey(r.ID, r.Run)] = r
		}
		for _, key := range keys {
			line, ended := found[key]
			if line, ended := j.Queue.Correct(key, line, ended); ended {
				found[key] = line
			}
		}
	}
	return found
}
