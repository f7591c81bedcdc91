package hosts

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"gpurun/internal/text/display"
	"gpurun/internal/view/usage"
	"gpurun/status"
)

// Free says where GPUs are free, most first.
func Free(answers []Answer[status.Report]) string {
	type place struct {
		host          string
		free, waiting int
	}
	var places []place
	var unknown, parts []string
	for _, a := range answers {
		if a.Report == nil {
			unknown = append(unknown, a.Host)
			continue
		}
		p := place{host: a.Host}
		for _, gpu := range a.Report.GPUs {
			if gpu.State == "free" {
				p.free++
			}
		}
		for _, job := range a.Report.Jobs {
			if job.State == "waiting" && job.ReservedFrom == nil {
				p.waiting++
			}
		}
		if p.free > 0 {
			places = append(places, p)
		}
	}
	slices.SortStableFunc(places, func(a, b place) int { return cmp.Compare(b.free, a.free) })
	for _, p := range places {
		part := fmt.Sprintf("%d on %s", p.free, p.host)
		if p.waiting > 0 { // they may be kept for those
			part += fmt.Sprintf(" (%s waiting)", display.Count(p.waiting, "job"))
		}
		parts = append(parts, part)
	}
	if len(unknown) == len(answers) {
		return "No host has given its status."
	}
	text := "Free GPUs: " + cmp.Or(strings.Join(parts, ", "), "none") + "."
	if len(unknown) > 0 {
		text += " Not known: " + strings.Join(unknown, ", ") + "."
	}
	return text
}

// RenderStatus says where GPUs are free, and gives each machine's status screen.
func RenderStatus(answers []Answer[status.Report], s status.Screen) string {
	return paragraph(Free(answers), display.Bold, s) + sections(answers, s, func(r status.Report) (text string) {
		for _, warning := range r.Warnings {
			text += paragraph("warning: "+warning, display.Yellow, s)
		}
		r.Pausable = nil // gpu_resume does not reach them from here
		return text + s.Render(r)
	})
}

// RenderUsage says where GPUs are free, and gives each machine's use and the sum.
func RenderUsage(now []Answer[status.Report], answers []Answer[usage.Report], s status.Screen) string {
	render := func(r usage.Report) string { return r.Render(s.Width, s.Color) }
	text := paragraph(Free(now), display.Bold, s) + sections(answers, s, render)
	if sum, names := Sum(answers); len(names) > 1 {
		text += heading(strings.Join(names, " + "), s) + render(sum)
	}
	return text
}

// sections puts the machines that have no report first, where they are not missed.
func sections[T any](answers []Answer[T], s status.Screen, render func(T) string) string {
	var failures, reports strings.Builder
	for _, a := range answers {
		if a.Report == nil {
			failures.WriteString(paragraph(a.Host+": "+*a.Error, display.Yellow, s))
		} else {
			reports.WriteString(heading(a.Host, s) + render(*a.Report))
		}
	}
	return failures.String() + reports.String()
}

func heading(name string, s status.Screen) string {
	return "\n" + paragraph("== "+name+" ==", display.Cyan, s)
}

func paragraph(text string, style display.Style, s status.Screen) string {
	return display.Paragraph(text, style, s.Width, s.Color)
}
