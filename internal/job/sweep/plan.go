// Package sweep says what each run of a sweep is: one point of a grid of values
// (--each), or one line of a file (--sweep).
//
// A Plan is small enough to store as JSON with its job, and holds only valid
// UTF-8, so it comes back from there unchanged. Runs are counted from 1.
package sweep

import (
	"cmp"
	"slices"
	"strings"

	"gpurun/internal/text/display"
)

// maxRuns is the most runs that one sweep can have.
const maxRuns = 100_000

// Plan lists the runs of a sweep. Either Axes or Lines is set.
type Plan struct {
	Axes  []Axis   `json:"axes,omitempty"`  // a grid; the last axis changes fastest
	Lines []string `json:"lines,omitempty"` // shell commands
	Shell string   `json:"shell,omitempty"` // the program that runs Lines; "" is sh
}

// Len gives the number of runs.
func (p *Plan) Len() int {
	if len(p.Axes) == 0 {
		return len(p.Lines)
	}
	runs := 1
	for _, axis := range p.Axes {
		runs *= axis.len()
	}
	return runs
}

// Args gives the command of a run from 1 to Len: its line under Shell, or
// template with each {NAME} replaced. With shell, template is sh -c STRING and
// so on, and the shell sees each value in STRING as text.
func (p *Plan) Args(run int, template []string, shell bool) []string {
	if len(p.Axes) == 0 {
		return []string{cmp.Or(p.Shell, "sh"), "-c", p.Lines[run-1]}
	}
	args, values := make([]string, len(template)), p.values(run)
	for i, arg := range template {
		if shell && i == 2 {
			args[i] = p.fillScript(run, arg)
		} else {
			args[i] = p.fill(arg, values)
		}
	}
	return args
}

// Fill replaces each {NAME} in text by the run's value, as it is.
func (p *Plan) Fill(run int, text string) string { return p.fill(text, p.values(run)) }

func (p *Plan) fill(text string, values []string) string {
	return replace(text, p.slots(text), func(s slot) string { return values[s.axis] })
}

// Label names a run by its values, as in "lr=1e-3 seed=2". It is "" for a line.
func (p *Plan) Label(run int) string {
	return display.Text(strings.Join(p.pairs(p.values(run)), " "))
}

func (p *Plan) pairs(values []string) []string {
	pairs := make([]string, len(values))
	for i, axis := range p.Axes {
		pairs[i] = axis.Name + "=" + values[i]
	}
	return pairs
}

// Unused lists the axes that appear nowhere in template.
func (p *Plan) Unused(template []string) []string {
	slots := p.slots(strings.Join(template, " "))
	var unused []string
	for i, axis := range p.Axes {
		if !slices.ContainsFunc(slots, func(s slot) bool { return s.axis == i }) {
			unused = append(unused, axis.Name)
		}
	}
	return unused
}

// values gives the run's value on each axis.
func (p *Plan) values(run int) []string {
	values := make([]string, len(p.Axes))
	for i, index := range p.indices(run) {
		values[i] = p.Axes[i].at(index)
	}
	return values
}

// indices says which of each axis's values the run has.
func (p *Plan) indices(run int) []int {
	indices := make([]int, len(p.Axes))
	rest := run - 1
	for i, axis := range slices.Backward(p.Axes) {
		count := max(axis.len(), 1)
		indices[i], rest = rest%count, rest/count
	}
	return indices
}

// slot is the place of one {NAME} in a text.
type slot struct{ start, end, axis int }

// slots leaves out ${NAME}, which is the shell's, and names that no axis has.
func (p *Plan) slots(text string) []slot {
	var slots []slot
	for start := range len(text) {
		if text[start] != '{' || strings.HasSuffix(text[:start], "$") {
			continue
		}
		for i, axis := range p.Axes {
			if rest, found := strings.CutPrefix(text[start+1:], axis.Name); found && strings.HasPrefix(rest, "}") {
				slots = append(slots, slot{start, len(text) - len(rest) + 1, i})
				break
			}
		}
	}
	return slots
}

// replace works in one pass, so a value that holds {NAME} keeps it.
func replace(text string, slots []slot, with func(slot) string) string {
	var out strings.Builder
	copied := 0
	for _, s := range slots {
		out.WriteString(text[copied:s.start])
		out.WriteString(with(s))
		copied = s.end
	}
	return out.String() + text[copied:]
}
