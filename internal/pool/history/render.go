package history

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"gpurun/internal/view/display"
)

// Render lays records out for `--history`, or gives "" if there are none. Under a
// job that failed it shows what lastLine returns, unless that is "". A width of 0
// is no limit.
func Render(records []Record, lastLine func(Record) string, width int, color bool, now time.Time) string {
	if len(records) == 0 {
		return ""
	}
	table := display.Table{Width: width, Color: color, Columns: []display.Column{
		{Title: "JOB", Right: true},
		{Title: "USER", Min: 8},
		{Title: "RESULT"},
		{Title: "EXIT", Right: true},
		{Title: "GPUS", Min: 7, Optional: true},
		{Title: "TIME", Right: true, Optional: true},
		{Title: "ENDED"},
		{Title: "COMMAND", Min: 20},
		{Title: "DIRECTORY", Min: 16, Optional: true},
		{Title: "STARTED", Optional: true},
		{Title: "SUBMITTED", Optional: true},
	}}
	for _, r := range records {
		table.AddCells(r.cells(now)...)
	}
	lines := strings.SplitAfter(table.String(), "\n")
	var out strings.Builder
	out.WriteString(lines[0])
	for i, r := range records {
		out.WriteString(lines[i+1])
		for _, note := range r.notes(lastLine) {
			if note = "    " + display.Text(note); width > 0 {
				note = display.Cut(note, width)
			}
			out.WriteString(display.Dim.Paint(note, color) + "\n")
		}
	}
	return out.String()
}

func (r Record) cells(now time.Time) []display.Cell {
	job := strconv.FormatInt(r.ID, 10)
	if r.Run != 0 {
		job += "." + strconv.FormatInt(r.Run, 10)
	}
	exit, gpus, ran := "-", "-", "-"
	if r.ExitCode != nil {
		exit = strconv.Itoa(*r.ExitCode)
	}
	if len(r.GPUs) > 0 {
		gpus = display.List(r.GPUs)
	}
	if !r.Started.IsZero() {
		ran = display.Duration(r.Ran)
		if r.Runs > 0 { // its running time is counted in its runs
			ran = display.Duration(r.Ended.Sub(r.Started))
		}
	}
	clock := func(at time.Time) display.Cell {
		if at.IsZero() {
			return display.Cell{Text: "-"}
		}
		return display.Cell{Text: display.Clock(at, now)}
	}
	return []display.Cell{
		{Text: job}, {Text: display.User(r.UID)}, r.result(), {Text: exit}, {Text: gpus}, {Text: ran},
		clock(r.Ended), {Text: r.label()}, {Text: r.Dir}, clock(r.Started), clock(r.Submitted),
	}
}

func (r Record) result() display.Cell {
	cell := display.Cell{Text: strings.ReplaceAll(display.Cut(display.Text(r.State), len(Succeeded)), "_", " "), Style: display.Red}
	switch r.State {
	case Succeeded:
		cell.Style = display.Green
	case Cancelled:
		cell.Style = display.Yellow
	}
	return cell
}

func (r Record) label() string {
	what := display.Command(r.Command)
	if r.Reservation {
		what = "reservation"
	}
	if r.Name != "" {
		return strings.TrimSpace("[" + r.Name + "] " + what)
	}
	return what
}

func (r Record) notes(lastLine func(Record) string) []string {
	var notes []string
	if r.Runs > 0 {
		notes = append(notes, fmt.Sprintf("sweep: %d of %d runs failed", r.RunsFailed, r.Runs))
	}
	if r.State == Succeeded {
		return notes
	}
	if r.Reason != "" && (r.RunsFailed == 0 || r.State != Failed) { // a failed sweep's reason is that count
		notes = append(notes, r.Reason)
	}
	if lastLine != nil && r.State != Cancelled {
		if line := lastLine(r); line != "" {
			notes = append(notes, "last output: "+line)
		}
	}
	return notes
}
