package status

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"gpurun/internal/text/display"
)

// Screen renders reports as text for people. The layout may change from one
// version to the next: programs should read the JSON.
type Screen struct {
	Width int       // the most cells in a line; 0 is no limit
	Color bool      // use a terminal's colours
	Now   time.Time // what ages are counted to; zero is the present
}

// Render gives the status screen: a summary, the GPUs, other running jobs, the
// queue, bookings, drains, CPUs and RAM, the latest output, flagged jobs and the gpu_pause
// stack. It leaves out r.Warnings.
func (s Screen) Render(r Report) string {
	s.Now = cmp.Or(s.Now, time.Now())
	gpus, others := s.gpuTable(r)
	sections := []string{
		s.paragraph(summary(r), display.Plain),
		gpus,
		s.otherTable(others),
		s.queueTable(r.Jobs),
		s.bookingTable(r.Jobs),
		s.drainNotes(r.Drains),
		s.hostTable(r.Jobs),
		s.outputTable(r.Jobs),
		s.notes(r.Jobs),
		s.pausableTable(r.Pausable),
	}
	return strings.Join(slices.DeleteFunc(sections, func(section string) bool { return section == "" }), "\n")
}

func summary(r Report) string {
	order := []string{"busy", "shared", "outside", "reserved", "drained", "bad", "free"}
	counts := map[string]int{}
	for _, gpu := range r.GPUs {
		counts[gpu.State]++
		if !slices.Contains(order, gpu.State) {
			order = append(order, gpu.State)
		}
	}
	var parts []string
	for _, state := range order {
		if count := counts[state]; count > 0 && state == "outside" {
			parts = append(parts, fmt.Sprintf("%d outside gpurun", count))
		} else if count > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", count, state))
		}
	}
	text := "No GPUs."
	if len(r.GPUs) > 0 {
		text = display.Count(len(r.GPUs), "GPU") + ": " + strings.Join(parts, ", ") + "."
	}
	if waiting := len(inLine(r.Jobs)); waiting > 0 {
		text += " " + display.Count(waiting, "job") + " waiting."
	}
	return text
}

// otherTable lists the jobs under way that have no row beside a GPU.
func (s Screen) otherTable(jobs []*Job) string {
	table := s.table(
		display.Column{Title: "JOB"}, display.Column{Title: "USER", Min: 8}, display.Column{Title: "STATE"},
		display.Column{Title: "TIME", Right: true}, display.Column{Title: "WHERE", Min: 16},
		display.Column{Title: "COMMAND", Min: 16, Keep: 20},
	)
	for _, job := range jobs {
		table.AddCells(plain(job.label()), plain(job.User), job.stateCell(), plain(s.age(job.Started)),
			plain(job.where()), plain(s.title(job)))
	}
	return table.String()
}

// hostTable sets the use of CPUs and RAM against what was promised.
func (s Screen) hostTable(jobs []Job) string {
	table := s.table(display.Column{Title: "JOB"}, display.Column{Title: "USER", Min: 8}, display.Column{Title: "CPUS"},
		display.Column{Title: "RAM"})
	for _, job := range jobs {
		if job.Started != nil && job.Sweep == nil && job.hostNeeds() != "" {
			table.Add(job.label(), job.User, cmp.Or(job.cpus(), none), cmp.Or(job.ram(), none))
		}
	}
	return table.String()
}

func (s Screen) outputTable(jobs []Job) string {
	table := s.table(display.Column{Title: "JOB"}, display.Column{Title: "LATEST OUTPUT", Min: 8})
	for _, job := range jobs {
		if job.LastOutput != nil {
			table.Add(job.label(), *job.LastOutput)
		}
	}
	return table.String()
}

// notes gives the progress of sweeps, then the flags of jobs.
func (s Screen) notes(jobs []Job) string {
	var sweeps, flags strings.Builder
	told := map[int64]bool{}
	for _, job := range jobs {
		if job.Sweep != nil {
			sweeps.WriteString(s.paragraph(fmt.Sprintf("Sweep %s (%s): %s.", job.label(), job.User,
				job.Sweep.progress()), display.Plain))
		}
		if len(job.Changed) > 0 && !told[job.ID] { // once is enough for a sweep
			job.Flags, told[job.ID] = append(slices.Clip(job.Flags), display.Changed(job.Changed)), true
		}
		if len(job.Flags) > 0 {
			flags.WriteString(s.paragraph(fmt.Sprintf("Job %s (%s): %s.", job.label(), job.User,
				strings.Join(job.Flags, "; ")), display.Yellow))
		}
	}
	return sweeps.String() + flags.String()
}

func (s Screen) pausableTable(stack []Process) string {
	if len(stack) == 0 {
		return ""
	}
	table := s.table(display.Column{Title: "PID"}, display.Column{Title: "STATE"},
		display.Column{Title: "COMMAND", Min: 16})
	for _, process := range slices.Backward(stack) {
		table.AddCells(plain(orUnknown(process.PID)), stateCell(orUnknown(process.State)), plain(process.Command))
	}
	return s.paragraph("The gpu_pause stack, top first:", display.Plain) + table.String()
}

func (s Screen) table(columns ...display.Column) *display.Table {
	return &display.Table{Columns: columns, Width: s.Width, Color: s.Color}
}

func (s Screen) paragraph(text string, style display.Style) string {
	return display.Paragraph(text, style, s.Width, s.Color)
}
