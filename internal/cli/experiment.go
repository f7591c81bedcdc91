package cli

import (
	"fmt"
	"hash/maphash"
	"slices"
	"strconv"
	"strings"

	"gpurun/internal/data/history"
	"gpurun/internal/text/display"
)

// An experiment is the sweeps that have one name. Its table has the latest result for each point.

// A point tells a run from the others of its sweep, and is the same when that is run again.
type point struct {
	values  uint64 // a hash
	repeats int    // of the same values, earlier in its sweep
}

// merge makes one table of the sweeps, which come in order. A point keeps the place that it first had.
func (s *sheet) merge(name string, sweeps []results) results {
	merged := results{id: sweeps[0].id, title: "Experiment " + name, whole: sweeps[0].whole, sweep: true}
	merged.unlisted = history.Tally{}
	var ids []int64
	places, seed, overlap := map[point]int{}, maphash.MakeSeed(), false
	for _, res := range sweeps {
		ids = append(ids, res.id)
		for i, p := range s.points(seed, res) {
			r := res.runs[i]
			place, seen := places[p]
			overlap = overlap || seen
			switch {
			case !seen:
				places[p], merged.runs = len(merged.runs), append(merged.runs, r)
			case r.state != history.Cancelled || !s.line(r).Skipped(): // or it has no result to put in the place of one
				merged.runs[place] = r
			}
		}
		for state, count := range res.unlisted {
			merged.unlisted[state] += max(count, 0)
		}
	}
	remark := "It is made of sweeps " + listIDs(ids) + "."
	if overlap {
		remark += " Where they ran the same values, only the latest run is shown."
	}
	merged.remarks = append([]string{remark}, s.differences(ids)...)
	return merged
}

func listIDs(ids []int64) string {
	words := make([]string, len(ids))
	for i, id := range ids {
		words[i] = strconv.FormatInt(id, 10)
	}
	return strings.ReplaceAll(display.List(words), ",", ", ")
}

// differences warns where results that stand in one table have come about in different ways.
func (s *sheet) differences(ids []int64) (remarks []string) {
	for i, id := range ids[1:] {
		before, after := s.sweepOf(ids[i]).line, s.sweepOf(id).line
		if before.Dir != after.Dir {
			remarks = append(remarks, fmt.Sprintf("From sweep %d on, the directory is %s.", id, after.Dir))
		}
		if !slices.Equal(before.Command, after.Command) {
			remarks = append(remarks, fmt.Sprintf("From sweep %d on, the command is: %s", id,
				display.Command(after.Command)))
		}
	}
	return remarks
}

// points gives that of each of a sweep's rows. The spec is the better source: it has secret
// values in full, and it has the runs that a rerun has left out.
func (s *sheet) points(seed maphash.Seed, res results) []point {
	seen := map[uint64]int{}
	next := func(values []string) point {
		hash := maphash.String(seed, strings.Join(slices.Sorted(slices.Values(values)), "\x00"))
		seen[hash]++
		return point{values: hash, repeats: seen[hash] - 1}
	}
	points, facts, counted := make([]point, len(res.runs)), s.sweepOf(res.id), int64(0)
	for i, r := range res.runs {
		if !facts.plans(r.run) {
			points[i] = next(recordedValues(s.line(r)))
			continue
		}
		for counted < r.run {
			counted++
			points[i] = next(facts.plannedValues(counted))
		}
	}
	return points
}

// recordedValues is a run's --each values, or else its line of a sweep file.
func recordedValues(r history.Line) []string {
	if len(r.Params) > 0 || len(r.Command) == 0 {
		return r.Params
	}
	if len(r.Command) == 3 && r.Command[1] == "-c" {
		return r.Command[2:]
	}
	return []string{display.Command(r.Command)}
}

func (f *sweepFacts) plannedValues(run int64) (values []string) {
	if len(f.plan.Axes) == 0 {
		return f.plan.Lines[run-1 : run]
	}
	for _, axis := range f.plan.Axes {
		values = append(values, f.plan.Fill(int(run), axis.Name+"={"+axis.Name+"}"))
	}
	return values
}
