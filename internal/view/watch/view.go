package watch

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"gpurun/internal/text/display"
	"gpurun/status"
)

// staleAfter is the age at which the screen says that its report is old.
const staleAfter = 5 * time.Second

// view is all that a frame is made from.
type view struct {
	host   string
	color  bool
	load   load
	report status.Report
	render func(status.Screen) string // if set, it gives the whole body
	taken  time.Time                  // zero before the first report
	err    error                      // why there is no newer one

	top, page int // the first line of the body that is shown, and how many are
}

func (v *view) accept(a answer) {
	v.err = a.err
	if a.err == nil {
		v.report, v.render, v.taken = a.report, a.render, time.Now()
	}
}

func (v *view) scroll(key string) {
	switch key {
	case "j", "\x1b[B", "\x1bOB":
		v.top++
	case "k", "\x1b[A", "\x1bOA":
		v.top--
	case " ", "\x1b[6~":
		v.top += v.page
	case "b", "\x1b[5~":
		v.top -= v.page
	}
}

// frame gives exactly height lines.
func (v *view) frame(width, height int) []string {
	// With the cursor in the last column, erasing to the end would take that cell too.
	width = max(width-1, 1)
	now := time.Now()
	body := v.body(width, now)
	v.page = height - 1
	v.top = max(min(v.top, len(body)-v.page), 0)
	keys := "q quits"
	if len(body) > v.page {
		keys = fmt.Sprintf("lines %d-%d of %d, ↑↓ scroll, %s", v.top+1, v.top+v.page, len(body), keys)
	}
	title := display.Cut(now.Format(time.TimeOnly)+"  "+display.Text(v.host), max(width-display.Width(keys)-2, 0))
	keys = display.Cut(keys, width)
	gap := strings.Repeat(" ", width-display.Width(title+keys))
	lines := make([]string, height)
	lines[0] = display.Bold.Paint(title, v.color) + gap + display.Dim.Paint(keys, v.color)
	copy(lines[1:], body[v.top:])
	return lines
}

func (v *view) body(width int, now time.Time) []string {
	if v.render != nil {
		return strings.Split(strings.TrimSuffix(v.render(status.Screen{Width: width, Color: v.color, Now: now}), "\n"), "\n")
	}
	lines := v.meters(width)
	warnings := slices.Clone(v.report.Warnings)
	if v.err != nil {
		warnings = append(warnings, v.err.Error())
	}
	if age := now.Sub(v.taken); !v.taken.IsZero() && age > staleAfter {
		warnings = append(warnings, "these figures are "+display.Duration(age)+" old")
	}
	lines = append(lines, "")
	for _, warning := range warnings {
		for _, line := range display.Wrap("warning: "+display.Text(warning), width) {
			lines = append(lines, display.Yellow.Paint(line, v.color))
		}
	}
	if v.taken.IsZero() {
		return append(lines, display.Cut("Reading the status…", width))
	}
	text := status.Screen{Width: width, Color: v.color, Now: now}.Render(v.report)
	return append(lines, strings.Split(strings.TrimSuffix(text, "\n"), "\n")...)
}

// meters draws the machine, then the GPUs in as many columns as fit.
func (v *view) meters(width int) []string {
	const fixed, shortestBar, longestBar, gutter = len(" mem  100% util  100%"), 5, 20, 3
	nameWidth := len("CPU")
	for _, g := range v.report.GPUs {
		nameWidth = max(nameWidth, len(display.Device(g.Index, g.MIG)))
	}
	columns := (width + gutter) / (nameWidth + fixed + 2*shortestBar + gutter)
	if columns == 0 {
		return nil
	}
	// A short list reads better in one column.
	columns = min(columns, max((len(v.report.GPUs)+3)/4, 1))
	barWidth := min(((width+gutter)/columns-gutter-nameWidth-fixed)/2, longestBar)
	cell := func(name string, memory, utilization *float64) string {
		return fmt.Sprintf("%-*s mem %s util %s", nameWidth, name, v.meter(memory, barWidth, display.Cyan),
			v.meter(utilization, barWidth, display.Green))
	}
	lines := []string{cell("CPU", v.load.memory(), v.load.busy)}
	if room := width - nameWidth - fixed - 2*barWidth - gutter; room >= len(v.load.String()) {
		lines[0] += strings.Repeat(" ", gutter) + display.Dim.Paint(v.load.String(), v.color)
	}
	rows := make([]string, (len(v.report.GPUs)+columns-1)/columns)
	for i, g := range v.report.GPUs {
		if i >= len(rows) {
			rows[i%len(rows)] += strings.Repeat(" ", gutter)
		}
		rows[i%len(rows)] += cell(display.Device(g.Index, g.MIG), ratio(g.MemoryUsedMiB, g.MemoryTotalMiB),
			ratio(g.Utilization, new(int64(100))))
	}
	return append(lines, rows...)
}

func (v *view) meter(fraction *float64, width int, style display.Style) string {
	value, figure := 0.0, "?"
	if fraction != nil {
		value = min(max(*fraction, 0), 1)
		figure = fmt.Sprintf("%.0f%%", 100*value)
	}
	filled, empty := display.Bar(value, width)
	return fmt.Sprintf("%s%s %4s", style.Paint(filled, v.color), display.Dim.Paint(empty, v.color), figure)
}

func ratio(part, whole *int64) *float64 {
	if part == nil || whole == nil || *whole <= 0 {
		return nil
	}
	return new(float64(*part) / float64(*whole))
}
