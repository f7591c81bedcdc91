package history

import (
	"encoding/csv"
	"fmt"
	"io"
	"iter"
	"slices"
	"strconv"
	"strings"
	"time"

	"gpurun/internal/text/display"
)

// paramNames lists the --each names of some records, as they first appear.
type paramNames struct {
	list []string
	seen map[string]bool
}

func (p *paramNames) add(r Line) {
	if p.seen == nil {
		p.seen = map[string]bool{}
	}
	for _, param := range r.Params {
		if name, _, _ := strings.Cut(param, "="); !p.seen[name] {
			p.seen[name], p.list = true, append(p.list, name)
		}
	}
}

// WriteCSV writes a row for each record, under the names that JSON has, and a
// column for each --each name. valued is the records again, and may leave out those that have no params.
func WriteCSV(out io.Writer, records, valued iter.Seq[Line], output func(Line) Output, extra ...Column) error {
	const fixed = "id run user name state exit_code cause reason last_output command dir commit changed " +
		"num devices cpus ram_mib submitted started ended ran_seconds attempts " +
		"peak_memory_mib peak_ram_mib mean_utilization energy_joules"
	var names paramNames
	for r := range valued {
		names.add(r)
	}
	w, header := csv.NewWriter(out), strings.Fields(fixed)
	write := func(row []string) {
		for i := range row {
			row[i] = display.Field(row[i])
		}
		_ = w.Write(row) // Error has it
	}
	addTitle := func(kind, name string) {
		if slices.Contains(header, name) {
			name = kind + "." + name
		}
		header = append(header, name)
	}
	for _, name := range names.list {
		addTitle("params", name)
	}
	// New columns go after the old ones, which people cut out by their numbers.
	addTitle("code", "dirty")
	addTitle("code", "edits")
	for _, column := range extra {
		addTitle("output", column.Name)
	}
	write(header)
	for r := range records {
		said, values := output(r), Values(r.Params)
		row := []string{
			field(&r.ID), field(display.NullIfZero(r.Run)), r.Owner(), r.Name, r.State,
			field(r.ExitCode), r.Cause(said), r.Reason, said.Line,
			display.Command(r.Command), r.Dir, r.Commit, display.Command(r.Changed),
			field(&r.Num), strings.Join(r.GPUs, " "),
			field(display.NullIfZero(r.CPUs)), field(display.NullIfZero(r.RAMMiB)),
			moment(r.Submitted), moment(r.Started), moment(r.Ended),
			strconv.FormatFloat(r.Ran.Seconds(), 'f', 3, 64), field(display.NullIfZero(r.Attempts)),
			field(r.PeakMiB), field(display.NullIfZero(r.PeakRAMMiB)),
			field(r.MeanUtilization), field(r.EnergyJoules),
		}
		for _, name := range names.list {
			row = append(row, values[name])
		}
		row = append(row, field(r.Dirty), r.Edits)
		for _, column := range extra {
			row = append(row, column.Text(r))
		}
		write(row)
	}
	w.Flush()
	return w.Error()
}

func field[T any](value *T) string {
	if value == nil {
		return ""
	}
	return fmt.Sprint(*value)
}

func moment(at time.Time) string {
	if at.IsZero() {
		return ""
	}
	return at.Local().Format(time.RFC3339)
}
