package backend

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"gpurun/internal/data/history"
	"gpurun/internal/data/state"
	"gpurun/internal/text/display"
	"gpurun/internal/text/value"
)

// Match is a job that a word has named.
type Match struct {
	Key     state.Key
	ByName  bool
	Loosely bool    // by a pattern
	Ended   *Ending // if it was found by name in the history
}

// Ending is the little that a Match keeps of a line, since a pattern may name 100,000 jobs.
type Ending struct{ Name, State string }

// names is the user's jobs that some words may mean by name.
type names struct {
	exact    map[string]bool
	patterns []value.Job
	jobs     []named // in order, once they are read
	read     bool
	lines    []history.Line // of the latest few that are no sweep and have their verdict
}

// line spares reading the history again for a job that was found there by its name. n may be nil.
func (n *names) line(key state.Key) (history.Line, bool) {
	if n != nil {
		for _, r := range n.lines {
			if state.NewKey(r.ID, 0) == key {
				return r, true
			}
		}
	}
	return history.Line{}, false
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

func (n *names) mayMean(name []byte) bool {
	if len(name) == 0 {
		return false
	}
	return n.exact[string(name)] || bytes.Contains(name, []byte(display.Masked)) ||
		slices.ContainsFunc(n.patterns, func(item value.Job) bool { return item.Matches(string(name)) })
}

type named struct {
	Ending           // with no State if it is live
	key              state.Key
	given            string // its name as its owner gave it
	submitted, ended int64  // Unix milliseconds
	sweep            bool
	replaced         bool // another job of its name was submitted after it had ended
}

func (n *named) match() Match {
	if n.State == "" {
		return Match{Key: n.key, ByName: true}
	}
	return Match{Key: n.key, ByName: true, Ended: &n.Ending}
}

// namesItsRuns reports whether the runs of a sweep all have the sweep's own name. It then stands for them.
func namesItsRuns(name string) bool {
	return name != "" && !strings.Contains(name, "{") && !masked(name)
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
		return nil, fmt.Errorf("none of your jobs is named %s; a run goes by its sweep's id, as in 8.1, "+
			"which gpurun --history shows", display.Command([]string{item.Pattern}))
	}
	return nil, fmt.Errorf("none of your jobs is named %s; see gpurun --status and --history",
		display.Command([]string{item.Pattern}))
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
	for i := range j.names.jobs {
		if n := &j.names.jobs[i]; !n.replaced && (matches(n.given) || n.Name != n.given && matches(n.Name)) {
			found = append(found, n.match())
		}
	}
	return found
}

// Experiment is the sweeps that have one name. Its reruns have it too.
type Experiment struct {
	Name string
	IDs  []int64 // in order
}

// Experiments gives, for the names of the sweeps that the last Find has found by
// name, all the sweeps that have had them. A name that only one has had is left out.
func (j *Jobs) Experiments(matches []Match) (experiments []Experiment) {
	byName, nameOf := map[string][]int64{}, map[state.Key]*named{}
	for i, n := range j.names.jobs {
		if id, _ := n.key.Split(); n.sweep {
			byName[n.given], nameOf[n.key] = append(byName[n.given], id), &j.names.jobs[i]
		}
	}
	for _, m := range matches {
		if n := nameOf[m.Key]; n != nil && n.given != "" && m.ByName && len(byName[n.given]) > 1 {
			experiments = append(experiments, Experiment{Name: n.Name, IDs: byName[n.given]})
			delete(byName, n.given)
		}
	}
	return experiments
}

func (j *Jobs) readNames() []named {
	live, all := j.liveNames(), j.endedNames()
	slices.Reverse(all) // now they are nearly in order, which makes the sort quick
	all = append(all, live...)
	slices.SortFunc(all, func(a, b named) int { return cmp.Or(a.key.Compare(b.key), cmp.Compare(b.ended, a.ended)) })
	all = slices.CompactFunc(all, func(a, b named) bool { return a.key == b.key }) // a job's last word counts
	latest := make(map[string]int64, len(all))
	for _, n := range all {
		latest[n.given] = max(latest[n.given], n.submitted)
	}
	for i, n := range all {
		all[i].replaced = latest[n.given] > n.submitted && latest[n.given] >= n.ended
	}
	return all
}

func (j *Jobs) liveNames() (all []named) {
	for _, l := range j.Mine() {
		if !namesItsRuns(l.Name) {
			j.addRuns(l.Key)
		}
	}
	for _, l := range j.Mine() {
		all = append(all, named{
			Ending: Ending{Name: l.Name}, key: l.Key, given: j.ownName(l.Key, l.UID, l.Name),
			submitted: l.Submitted.UnixMilli(), ended: math.MaxInt64, sweep: l.Sweep,
		})
	}
	return all
}

// endedNames gives the newest first.
func (j *Jobs) endedNames() (all []named) {
	covered := map[int64]bool{} // sweeps that stand for their runs
	for _, l := range j.Mine() {
		if id, _ := l.Key.Split(); l.Sweep && namesItsRuns(l.Name) {
			covered[id] = true
		}
	}
	filter := history.Filter{Name: j.names.mayMean, Key: func(id, run int64) bool { return run == 0 || !covered[id] }}
	if j.Whose != Everybody {
		filter.UID = &j.Whose
	}
	dir, err := j.Queue.Lasting()
	if err != nil {
		return nil
	}
	_ = history.WalkBack(dir, filter, func(r history.Line) bool { // then only the live are found
		if r.Runs > 0 && namesItsRuns(r.Name) {
			covered[r.ID] = true
		}
		if r.Run == 0 && r.Runs == 0 && r.PID > 0 && r.State != history.Lost && len(j.names.lines) < few {
			j.names.lines = append(j.names.lines, r)
		}
		// Copies, or each would keep its whole line in memory.
		key, name, outcome := state.NewKey(r.ID, r.Run), strings.Clone(r.Name),
			cmp.Or(strings.Clone(r.State), history.Lost)
		all = append(all, named{
			Ending: Ending{Name: name, State: outcome}, key: key, given: j.ownName(key, r.UID, name),
			submitted: r.Submitted.UnixMilli(), ended: r.Ended.UnixMilli(), sweep: r.Runs > 0,
		})
		return true
	})
	return all
}
