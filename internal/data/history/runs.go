package history

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"gpurun/internal/text/display"
)

// Runs gives a row for each of one sweep's runs, and a column for each of its --each names.
func (v View) Runs(runs []Line) string {
	names := paramNames(slices.Values(runs))
	// The lines of a file have no values, nor have the runs that the first release recorded.
	bare := slices.ContainsFunc(runs, func(r Line) bool { return len(r.Params) == 0 && !r.Skipped() }) || len(names) == 0
	table := display.Table{Width: v.Width, Color: v.Color, Columns: []display.Column{{Title: "RUN"}}}
	for _, name := range names {
		table.Columns = append(table.Columns, display.Column{Title: display.Text(name), Min: 6, Keep: 24})
	}
	if bare {
		table.Columns = append(table.Columns, display.Column{Title: "NAME", Min: 12, Keep: 40})
	}
	table.Columns = append(table.Columns, []display.Column{
		{Title: "RESULT"}, {Title: "TIME", Right: true, Optional: true}, {Title: "EXIT", Right: true, Optional: true},
		{Title: "PEAK", Right: true, Optional: true}, {Title: "OUTPUT", Min: 6, Keep: 24},
	}...)
	cut := 0
	for _, r := range runs {
		cells, values := []display.Cell{{Text: r.key()}}, Values(r.Params)
		for _, name := range names {
			cells = append(cells, display.Cell{Text: values[name]})
		}
		if bare {
			cells = append(cells, display.Cell{Text: r.what()})
		}
		peak, said := "-", v.Output(r)
		if said.CutBytes > 0 {
			cut++
		}
		if r.PeakMiB != nil {
			peak = display.MiB(*r.PeakMiB)
		}
		if cause := r.Cause(said); cause != "" && (said.Line == "" || cause != r.exitCause()) {
			said.Line = cause
		}
		if r.State == Cancelled || r.gpurunIntervened() && !said.Error {
			said.Line = r.Reason
		}
		outcome := []display.Cell{r.result(), {Text: r.took()}, {Text: r.exit()}, {Text: peak}, {Text: said.Line}}
		table.AddCells(append(cells, outcome...)...)
	}
	if cut > 0 {
		return table.String() + table.LeftOut() + "Warning: " + CutLogs(cut) + ".\n"
	}
	return table.String() + table.LeftOut()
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

// Summary counts a sweep's runs by state, and says why those that failed did.
// unlisted counts, by state, the runs of which there is no record.
func (v View) Summary(id int64, runs []Line, unlisted map[string]int) string {
	counts, total, changed := map[string]int{}, 0, map[string]bool{}
	maps.Copy(counts, unlisted)
	for _, r := range runs {
		for _, file := range r.Changed {
			changed[file] = true
		}
		if r.Fails() {
			r.State = Failed
		}
		counts[r.State]++
	}
	var parts []string
	usual := []string{Succeeded, Failed, Cancelled, Running, Waiting}
	for _, state := range append(usual, slices.Sorted(maps.Keys(counts))...) {
		if count := counts[state]; count > 0 {
			parts, total, counts[state] = append(parts, strconv.Itoa(count)+" "+state), total+count, 0
		}
	}
	lines := []string{fmt.Sprintf("Sweep %d has %s: %s.", id, display.Count(total, "run"), strings.Join(parts, ", "))}
	const shown = 10
	failures := Failures(runs, v.Output)
	for _, f := range failures[:min(len(failures), shown)] {
		which := fmt.Sprintf("as in %d.%d", id, f.Runs[0])
		if len(f.Runs) == 1 {
			which = strings.TrimSpace(fmt.Sprintf("%d.%d %s", id, f.Runs[0], strings.Join(f.Shared, " ")))
		} else if len(f.Shared) > 0 {
			which = "all " + strings.Join(f.Shared, " ")
		}
		lines = append(lines, fmt.Sprintf("  %d %s (%s)", len(f.Runs), display.Cut(display.Text(f.Cause), 200), which))
	}
	if len(failures) > shown {
		lines = append(lines, fmt.Sprintf("  and %s; --json has all", display.Count(len(failures)-shown, "other cause")))
	}
	if len(changed) > 0 {
		lines = append(lines, "Changed while runs waited: "+display.Command(slices.Sorted(maps.Keys(changed))))
	}
	var out strings.Builder
	for _, line := range lines {
		out.WriteString(strings.Join(display.Wrap(display.Text(line), max(v.Width-4, 0)), "\n    ") + "\n")
	}
	return out.String()
}
