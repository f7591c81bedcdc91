package sweep

import (
	"slices"
	"strconv"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"gpurun/internal/view/display"
)

// setting is what surrounds a slot in a shell script.
type setting int

const (
	bare         setting = iota
	doubleQuoted         // or in a here-document that expands variables
	singleQuoted
	dollarQuoted // $'...'
	arithmetic
	verbatim // in a here-document that expands nothing
)

// region is a part of a script, and how the shell reads it.
type region struct {
	start, end int
	setting    setting
	delimiter  string // of a verbatim here-document
}

// fillScript puts a run's values into a shell script as text.
//
// A value that means nothing to a shell is written in place. Any other is
// assigned to a variable at the start, and the slot refers to that. A shell does
// not read a variable's value as code, however deep the quotes and backquotes.
func (p *Plan) fillScript(run int, script string) string {
	slots, values := p.slots(script), p.values(run)
	regions := findRegions(replace(script, slots, func(s slot) string { return strings.Repeat("x", s.end-s.start) }))
	assignments := make([]string, len(values))
	refusal := ""
	filled := replace(script, slots, func(s slot) string {
		text, before, after := values[s.axis], script[:s.start], script[s.end:]
		name := "{" + p.Axes[s.axis].Name + "}"
		around := innermost(regions, s)
		literal := around.setting == singleQuoted || around.setting == verbatim
		switch {
		case !literal && (len(before)-len(strings.TrimRight(before, `\`)))%2 == 1:
			return name // escaped
		case around.setting == arithmetic && !only(text, digits+"+-"):
			refusal = name + " is used in arithmetic, so its value must be a whole number"
			return name
		case around.setting == verbatim && slices.Contains(strings.Fields(text), around.delimiter):
			refusal = "the value of " + name + " would end its here-document; choose another delimiter"
			return name
		case around.setting == verbatim, inert(text, before, after):
			return text
		}
		// The axis's name comes last, where display.Mask looks for words such as token.
		variable := "gpurun" + strconv.Itoa(s.axis+1) + "_" + strings.NewReplacer(".", "_", "-", "_").Replace(p.Axes[s.axis].Name)
		assignments[s.axis] = variable + "=" + display.Quote(text) + "; "
		return around.setting.reference(variable)
	})
	if refusal != "" {
		return "echo " + display.Quote("gpurun: "+refusal) + " >&2; exit 125"
	}
	return strings.Join(assignments, "") + filled
}

// inert reports whether text can stand between before and after as it is. In
// $a{x} it would lengthen the name, and in {x}>file become a descriptor.
func inert(text, before, after string) bool {
	return only(text, letters+digits+"+-./:@") &&
		!strings.HasSuffix(strings.TrimRight(before, letters+digits), "$") &&
		!strings.HasPrefix(after, ">") && !strings.HasPrefix(after, "<")
}

func (s setting) reference(variable string) string {
	expansion := "${" + variable + "}"
	switch s {
	case doubleQuoted, arithmetic:
		return expansion
	case singleQuoted:
		return `'"` + expansion + `"'`
	case dollarQuoted:
		return `'"` + expansion + `"$'`
	}
	return `"` + expansion + `"`
}

// findRegions lists outer regions before those within them. A script that does
// not parse has none, and the shell will say what is wrong with it.
func findRegions(script string) []region {
	file, err := syntax.NewParser(syntax.Variant(syntax.LangBash)).Parse(strings.NewReader(script), "")
	if err != nil {
		file, err = syntax.NewParser(syntax.Variant(syntax.LangPOSIX)).Parse(strings.NewReader(script), "")
	}
	if err != nil {
		return nil
	}
	var regions []region
	add := func(node syntax.Node, setting setting, delimiter string) {
		regions = append(regions, region{int(node.Pos().Offset()), int(node.End().Offset()), setting, delimiter})
	}
	syntax.Walk(file, func(node syntax.Node) bool {
		switch node := node.(type) {
		case *syntax.CmdSubst:
			add(node, bare, "")
		case *syntax.DblQuoted:
			add(node, doubleQuoted, "")
		case *syntax.ArithmExp, *syntax.ArithmCmd, *syntax.CStyleLoop:
			add(node, arithmetic, "")
		case *syntax.SglQuoted:
			if node.Dollar {
				add(node, dollarQuoted, "")
			} else {
				add(node, singleQuoted, "")
			}
		case *syntax.Redirect:
			if node.Hdoc == nil {
				break
			}
			if word := node.Word.Lit(); word != "" && !strings.Contains(word, `\`) {
				add(node.Hdoc, doubleQuoted, "")
			} else {
				add(node.Hdoc, verbatim, unquoted(node.Word))
			}
		}
		return true
	})
	return regions
}

func unquoted(word *syntax.Word) string {
	text := ""
	syntax.Walk(word, func(node syntax.Node) bool {
		switch node := node.(type) {
		case *syntax.Lit:
			text += strings.ReplaceAll(node.Value, `\`, "")
		case *syntax.SglQuoted:
			text += node.Value
		}
		return true
	})
	return text
}

func innermost(regions []region, s slot) region {
	for _, r := range slices.Backward(regions) {
		if r.start <= s.start && s.start < r.end {
			return r
		}
	}
	return region{}
}
