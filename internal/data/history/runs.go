package history

import (
	"cmp"
	"fmt"
	"io"
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"

	"gpurun/internal/text/display"
)

// Runs writes a row for each of a sweep's runs, and a column for each of its --each names.
func (v View) Runs(out io.Writer, runs iter.Seq[Line]) {
	var names paramNames
	bare := false // the lines of a file have no values, nor have the runs that the first release recorded
	codes := map[string]bool{}
	for r := range runs {
		names.add(r)
		if code := r.code(); code != "" {
			codes[code] = true
		}
		bare = bare || len(r.Params) == 0 && !r.Skipped()
	}
	bare = bare || len(names.list) == 0
	table := display.Table{Width: v.Width, Color: v.Color, Columns: []display.Column{{Title: "RUN"}}}
	for _, name := range names.list {
		table.Columns = append(table.Columns, display.Column{Title: display.Text(name), Min: 6, Keep: 24})
	}
	if bare {
		table.Columns = append(table.Columns, display.Column{Title: "NAME", Min: 12, Keep: 40})
	}
	if len(codes) > 1 {
		v.Extra = append(slices.Clip(v.Extra), Column{Name: "CODE", Text: Line.code})
	}
	for _, column := range v.Extra {
		table.Columns = append(table.Columns, display.Column{Title: display.Text(column.Name)})
	}
	table.Columns = append(table.Columns, []display.Column{
		{Title: "RESULT"}, {Title: "TIME", Right: true, Optional: true}, {Title: "EXIT", Right: true, Optional: true},
		{Title: "PEAK", Right: true, Optional: true}, {Title: "OUTPUT", Min: 6, Keep: 24},
	}...)
	cut := map[string]bool{}
	display.WriteTable(out, &table, runs, func(r Line) []display.Cell {
		cells, values := []display.Cell{{Text: r.key()}}, Values(r.Params)
		for _, name := range names.list {
			cells = append(cells, display.Cell{Text: values[name]})
		}
		if bare {
			cells = append(cells, display.Cell{Text: r.what()})
		}
		for _, column := range v.Extra {
			cells = append(cells, display.Cell{Text: cmp.Or(column.Text(r), "-")})
		}
		said := v.Output(r)
		if said.CutBytes > 0 {
			cut[r.key()] = true
		}
		return append(cells, r.outcomeCells(said)...)
	}, func(Line) string { return "" })
	if len(cut) > 0 {
		fmt.Fprintf(out, "Warning: %s.\n", CutLogs(len(cut)))
	}
}

func (r Line) outcomeCells(said Output) []display.Cell {
	peak := "-"
	if r.PeakMiB != nil {
		peak = display.MiB(*r.PeakMiB)
	}
	if cause := r.Cause(said); cause != "" && (said.Line == "" || cause != r.exitCause()) {
		said.Line = cause
	}
	if r.State == Cancelled || r.gpurunIntervened() && !said.Error {
		said.Line = r.Reason
	}
	return []display.Cell{r.result(), {Text: r.took()}, {Text: r.exit()}, {Text: peak}, {Text: said.Line}}
}

// CutLogs tells a sweep's owner that the logs of so many runs have lost their middles.
func CutLogs(runs int) string {
	return "output was cut from the logs of " + display.Count(runs, "run") + ", to save room; --logs says how much"
}

// gpurunIntervened reports whether the reason says more than the result does, such as what gpurun has killed.
func (r Line) gpurunIntervened() bool {
	return r.Reason != "" && r.Reason != AtTimeLimit && r.State != Lost
}

// what tells a run that has no values from the others.
func (r Line) what() string {
	if len(r.Command) == 3 && r.Command[1] == "-c" && !strings.Contains(r.Name, "=") {
		return r.Command[2]
	}
	return cmp.Or(r.Name, display.Command(r.Command))
}

// Tally counts runs by their states.
type Tally map[string]int

// String is as in "3 runs: 2 succeeded, 1 cancelled". Whatever has ended badly has failed.
func (t Tally) String() string {
	counts, total := map[string]int{}, 0
	for state, count := range t {
		if (Line{State: state}).Fails() {
			state = Failed
		}
		counts[state] += count
	}
	var parts []string
	usual := []string{Succeeded, Failed, Cancelled, Running, Waiting}
	for _, state := range append(usual, slices.Sorted(maps.Keys(counts))...) {
		if count := counts[state]; count > 0 {
			parts, total, counts[state] = append(parts, strconv.Itoa(count)+" "+state), total+count, 0
		}
	}
	return display.Count(total, "run") + ": " + strings.Join(parts, ", ")
}

// Summary counts a sweep's runs by state, and says why those that failed did. title is as in "Sweep 7".
// Of a long sweep, runs may be only those that failed, those on both sides of a change of Brief.Code,
// and a sample of the others. So count nothing else in it.
func (v View) Summary(title string, tally Tally, runs iter.Seq[Line]) string {
	lines := []string{fmt.Sprintf("%s has %s.", title, tally)}
	const shown = 10
	failures := GroupFailures(runs, v.Output)
	for _, f := range failures[:min(len(failures), shown)] {
		which := fmt.Sprintf("as in %d.%d", f.ID, f.Runs[0])
		if len(f.Runs) == 1 {
			which = strings.TrimSpace(fmt.Sprintf("%d.%d %s", f.ID, f.Runs[0], strings.Join(f.Shared, " ")))
		} else if len(f.Shared) > 0 {
			which = "all " + strings.Join(f.Shared, " ")
		}
		lines = append(lines, fmt.Sprintf("  %d %s (%s)", len(f.Runs), display.Cut(display.Text(f.Cause), 200), which))
	}
	if len(failures) > shown {
		lines = append(lines, fmt.Sprintf("  and %s; --json has all",
			display.Count(len(failures)-shown, "other cause")))
	}
	lines = append(lines, codeChanges(runs)...)
	var out strings.Builder
	for _, line := range lines {
		out.WriteString(strings.Join(display.Wrap(display.Text(line), max(v.Width-4, 0)), "\n    ") + "\n")
	}
	return out.String()
}
