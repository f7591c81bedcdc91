package status

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"gpurun/internal/text/display"
)

const (
	unknown = "?"
	none    = "-"
)

func plain(text string) display.Cell { return display.Cell{Text: text} }

func stateCell(state string) display.Cell {
	cell := plain(state)
	switch state {
	case "free":
		cell.Style = display.Green
	case "outside", "paused", "stopping", "drained":
		cell.Style = display.Yellow
	case "reserved", "shared":
		cell.Style = display.Cyan
	case "bad":
		cell.Style = display.Red
	}
	return cell
}

func orUnknown[T any](value *T) string {
	if value == nil {
		return unknown
	}
	return fmt.Sprint(*value)
}

func size(mib *int64) string {
	if mib == nil {
		return unknown
	}
	return display.MiB(*mib)
}

func seconds(count float64) string {
	return display.Duration(time.Duration(count * float64(time.Second)))
}

func (s Screen) age(since *time.Time) string {
	if since == nil || since.IsZero() {
		return none
	}
	return display.Duration(s.Now.Sub(*since))
}

// title is what a table shows of a job: its name, or else its command.
func (s Screen) title(j *Job) string {
	title := display.Title(j.Name, j.params())
	if title == "" {
		title = display.Command(j.Command)
	}
	if title == "" && j.ReservedFrom != nil {
		return "a booking"
	}
	if title == "" && j.ReservedUntil == nil {
		return "a reservation"
	}
	if j.ReservedUntil == nil || j.ReservedFrom != nil {
		return title
	}
	return strings.TrimPrefix(title+", until "+display.Clock(*j.ReservedUntil, s.Now), ", ")
}

func (j Job) params() (params []string) {
	for _, name := range slices.Sorted(maps.Keys(j.Params)) {
		params = append(params, name+"="+j.Params[name])
	}
	return params
}

// cpus and ram give the use against the promise, or "" if there is no promise.
func (j Job) cpus() string {
	switch {
	case j.CPUs == nil:
		return ""
	case j.CPUsUsed == nil:
		return fmt.Sprintf("? of %d", *j.CPUs)
	}
	return fmt.Sprintf("%.1f of %d", *j.CPUsUsed, *j.CPUs)
}

func (j Job) ram() string {
	if j.RAMMiB == nil {
		return ""
	}
	return size(j.RAMUsedMiB) + " of " + size(j.RAMMiB)
}

// hostNeeds is what it asks for beside GPUs, with a comma before each.
func (j Job) hostNeeds() (text string) {
	if j.CPUs != nil {
		text += ", " + display.Count(*j.CPUs, "CPU")
	}
	if j.RAMMiB != nil {
		text += ", " + size(j.RAMMiB) + " RAM"
	}
	return text
}

// roughly gives an estimate with no more precision than it has.
func (s Screen) roughly(t time.Time) string {
	step := time.Minute
	if wait := t.Sub(s.Now); wait > 6*time.Hour {
		step = time.Hour
	} else if wait > time.Hour {
		step = 10 * time.Minute
	}
	return display.Clock(t.Round(step), s.Now)
}

func (j Job) label() string {
	if j.Run != nil {
		return fmt.Sprintf("%d.%d", j.ID, *j.Run)
	}
	return strconv.FormatInt(j.ID, 10)
}

func (j Job) stateCell() display.Cell {
	switch {
	case j.State != "running":
	case j.ReservedUntil != nil:
		return stateCell("reserved")
	case j.IdleSeconds != nil && *j.IdleSeconds > 0:
		return display.Cell{Text: "idle " + seconds(*j.IdleSeconds), Style: display.Yellow}
	}
	return stateCell(j.State)
}

func (j Job) devices() []string {
	if len(j.Devices) > 0 {
		return j.Devices
	}
	names := make([]string, len(j.GPUs))
	for i, index := range j.GPUs {
		names[i] = strconv.Itoa(index)
	}
	return names
}

func (j Job) where() string {
	if j.Slurm != nil {
		text := "Slurm"
		if j.Slurm.ID != "" {
			text += " job " + j.Slurm.ID
		}
		if j.Slurm.Node != "" {
			text += " on " + j.Slurm.Node
		}
		return text
	}
	text := "no GPU"
	if devices := j.devices(); len(devices) > 0 {
		text = "GPU " + display.List(devices)
	}
	if j.Parent != nil {
		text += fmt.Sprintf(", in job %d", *j.Parent)
	}
	return text
}

// promise gives the job's share of a GPU, or "" if it takes whole ones.
func (j Job) promise() string {
	switch {
	case j.MemoryPromisedMiB != nil:
		return display.MiB(*j.MemoryPromisedMiB)
	case j.MemoryPercent != nil:
		return fmt.Sprintf("%.4g%%", *j.MemoryPercent)
	}
	return ""
}

func (s Sweep) progress() string {
	cancelled := ""
	if s.Cancelled > 0 {
		cancelled = fmt.Sprintf(" %d cancelled,", s.Cancelled)
	}
	return fmt.Sprintf("%d of %d succeeded, %d failed,%s %d running, %d waiting", s.Succeeded, s.Total, s.Failed,
		cancelled, s.Running, s.Waiting)
}
