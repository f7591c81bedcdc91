package usage

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"gpurun/internal/text/display"
)

// Render lays the report out for people. A width of 0 is no limit.
func (r Report) Render(width int, color bool) string {
	period := "the last " + display.Duration(r.To.Sub(r.From))
	since := ", since " + display.Clock(r.From, r.To)
	if now := time.Now(); now.Sub(r.To) > time.Minute {
		period, since = "the time from "+display.Clock(r.From, now)+" to "+display.Clock(r.To, now), ""
	}
	if len(r.Users) == 0 {
		return "No job has asked for a GPU in " + period + ".\n"
	}
	table := display.Table{Width: width, Color: color, Columns: []display.Column{
		{Title: "USER", Min: 8}, {Title: "JOBS", Right: true}, {Title: "GPU-HOURS", Right: true},
		{Title: "IDLE", Right: true},
		{Title: "ENERGY", Right: true, Optional: true}, {Title: "MEAN WAIT", Right: true, Optional: true},
		{Title: "MAX WAIT", Right: true, Optional: true}, {Optional: true},
	}}
	barWidth := 24
	if width > 0 {
		barWidth = min(max(width-66, 8), barWidth)
	}
	for _, user := range r.Users {
		bar := user.bar(r.Users[0].GPUHours, barWidth)
		table.AddCells(append(user.cells(user.User, display.Plain), display.Cell{Text: bar, Style: display.Cyan})...)
	}
	if len(r.Users) > 1 {
		table.AddCells(r.Total.cells("total", display.Bold)...)
	}
	title := fmt.Sprintf("Use in %s%s. In the bars, □ is idle.", period, since)
	return strings.Join(display.Wrap(title, width), "\n") + "\n\n" + table.String() + table.LeftOut() +
		r.renderOutside(width)
}

func (f Figures) bar(longest float64, width int) string {
	if f.GPUHours <= 0 {
		return ""
	}
	bar, _ := display.Bar(f.GPUHours/longest, width)
	if f.IdleGPUHours == nil {
		return bar
	}
	cells := []rune(bar)
	idle := min(int(math.Round(float64(len(cells))**f.IdleGPUHours/f.GPUHours)), len(cells))
	return string(cells[idle:]) + strings.Repeat("□", idle)
}

func (f Figures) cells(name string, style display.Style) []display.Cell {
	var cells []display.Cell
	for _, text := range []string{
		name, strconv.Itoa(f.Jobs), hours(f.GPUHours), orDash(f.IdleGPUHours, hours), orDash(f.EnergyJoules, energy),
		orDash(f.MeanWaitSeconds, seconds), orDash(f.MaxWaitSeconds, seconds),
	} {
		cells = append(cells, display.Cell{Text: text, Style: style})
	}
	return cells
}

func orDash(value *float64, format func(float64) string) string {
	if value == nil {
		return "-"
	}
	return format(*value)
}

func hours(count float64) string { return strconv.FormatFloat(count, 'f', 1, 64) }

func seconds(count float64) string { return display.Duration(time.Duration(count) * time.Second) }

func energy(joules float64) string {
	wattHours := joules / 3600
	if wattHours < 1000 {
		return fmt.Sprintf("%.0f Wh", wattHours)
	}
	return fmt.Sprintf("%.1f kWh", wattHours/1000)
}
