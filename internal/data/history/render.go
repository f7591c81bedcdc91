package history

import (
	"cmp"
	"fmt"
	"io"
	"iter"
	"strconv"
	"strings"
	"time"

	"gpurun/internal/text/display"
)

// View lays records out for people. It may go through them more than once, and holds only their text.
// An error in writing is left for the writer to keep, as a bufio.Writer does.
type View struct {
	Output func(Line) Output
	Extra  []Column // for a table of runs
	Width  int      // 0 is no limit
	Color  bool
	Now    time.Time
}

// Column is one that is not made from the record itself.
type Column struct {
	Name string
	Text func(Line) string // "" if there is nothing
}

// Jobs writes the table of `--history`, or nothing if there are no records.
func (v View) Jobs(out io.Writer, records iter.Seq[Line]) {
	const user, directory = 1, 8 // these columns are optional for as long as all the rows agree in them
	table := display.Table{Width: v.Width, Color: v.Color, Columns: []display.Column{
		{Title: "JOB", Right: true},
		{Title: "USER", Min: 8, Optional: true},
		{Title: "RESULT"},
		{Title: "EXIT", Right: true, Optional: true},
		{Title: "ENDED", Optional: true},
		{Title: "TIME", Right: true, Optional: true},
		{Title: "GPUS", Min: 7, Optional: true},
		{Title: "COMMAND", Min: 12, Keep: 28},
		{Title: "DIRECTORY", Min: 12, Keep: 16, Optional: true},
		{Title: "STARTED", Optional: true},
		{Title: "SUBMITTED", Optional: true},
	}}
	var first []display.Cell
	display.WriteTable(out, &table, records, func(r Line) []display.Cell {
		cells := r.cells(v.Now)
		if first == nil {
			first = cells
		}
		for _, i := range [...]int{user, directory} {
			table.Columns[i].Optional = table.Columns[i].Optional && cells[i] == first[i]
		}
		return cells
	}, v.noteLines)
}

func (v View) noteLines(r Line) (lines string) {
	for _, note := range v.notes(r) {
		note = "    " + display.Text(note)
		if v.Width > 0 {
			note = display.Cut(note, v.Width)
		}
		lines += display.Dim.Paint(note, v.Color) + "\n"
	}
	return lines
}

func (r Line) key() string {
	if r.Run == 0 {
		return strconv.FormatInt(r.ID, 10)
	}
	return fmt.Sprintf("%d.%d", r.ID, r.Run)
}

func (r Line) exit() string {
	if r.ExitCode == nil {
		return "-"
	}
	return strconv.Itoa(*r.ExitCode)
}

func (r Line) took() string {
	switch {
	case r.Started.IsZero():
		return "-"
	case r.Runs > 0: // its running time is counted in its runs
		return display.Duration(r.Ended.Sub(r.Started))
	}
	return display.Duration(r.Ran)
}

func (r Line) cells(now time.Time) []display.Cell {
	clock := func(at time.Time) display.Cell {
		if at.IsZero() {
			return display.Cell{Text: "-"}
		}
		return display.Cell{Text: display.Clock(at, now)}
	}
	return []display.Cell{
		{Text: r.key()}, {Text: r.Owner()}, r.result(), {Text: r.exit()}, clock(r.Ended), {Text: r.took()},
		{Text: cmp.Or(display.List(r.GPUs), "-")}, {Text: r.label()}, {Text: r.Dir}, clock(r.Started),
		clock(r.Submitted),
	}
}

func (r Line) result() display.Cell {
	cell := display.Cell{Text: strings.ReplaceAll(display.Cut(display.Text(r.State), len(Succeeded)), "_", " ")}
	switch {
	case r.Fails():
		cell.Style = display.Red
	case r.State == Succeeded:
		cell.Style = display.Green
	case r.State == Cancelled:
		cell.Style = display.Yellow
	}
	return cell
}

func (r Line) label() string {
	what := display.Command(r.Command)
	if r.Reservation {
		what = "reservation"
	}
	if r.Skipped() && what == "" {
		return "(private, since it never started)"
	}
	if r.Name != "" {
		return strings.TrimSpace("[" + display.Title(r.Name, r.Params) + "] " + what)
	}
	return what
}

func (v View) notes(r Line) []string {
	var notes []string
	if r.Runs > 0 {
		notes = append(notes, fmt.Sprintf("a sweep of %s; see gpurun --history %d", display.Count(int(r.Runs), "run"),
			r.ID))
	}
	if len(r.Changed) > 0 {
		notes = append(notes, display.Changed(r.Changed))
	}
	if r.Reason != "" {
		notes = append(notes, r.Reason)
	}
	output := v.Output(r)
	if r.State != Succeeded && r.State != Cancelled && output.Line != "" {
		notes = append(notes, "last output: "+output.Line)
	}
	if output.CutNote != "" {
		notes = append(notes, output.CutNote)
	}
	return notes
}
