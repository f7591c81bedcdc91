package sweep

import (
	"slices"
	"strconv"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"gpurun/internal/text/display"
)

// plain has the characters that mean nothing to a shell.
const plain = letters + digits + "+-./:@"

// setting is what surrounds a slot in a shell script.
type setting int

const (
	bare         setting = iota
	doubleQuoted         // or in a here-document that expands variables
	singleQuoted
	dollarQuoted // $'...'
	arithmetic   // where bash would run the command in a[$(command)], even from a variable
	verbatim     // in a here-document that expands nothing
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
		variable := "gpurun" + strconv.Itoa(s.axis+1) + "_" +
			strings.NewReplacer(".", "_", "-", "_").Replace(p.Axes[s.axis].Name)
		assignments[s.axis] = variable + "=" + display.Quote(text) + "; "
		return around.setting.reference(variable)
	})
	if refusal != "" {
		return "echo " + display.Quote("gpurun: "+refusal) + " >&2; exit 125"
	}
	return strings.Join(assignments, "") + filled
}

// inert reports whether text can stand between before and after as it is. In
// $a{x} it would lengthen the name, in {x}>file become a descriptor, and in
// {{x}} bash would take a..c for a range.
func inert(text, before, after string) bool {
	return only(text, plain) &&
		(!strings.Contains(text, "..") || !strings.Contains(after, "}") ||
			!strings.HasSuffix(strings.TrimRight(before, plain), "{")) &&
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

// parse reads a script as bash does, or else as sh. It gives nil if neither can.
func parse(parser *syntax.Parser, script string) *syntax.File {
	for _, language := range []syntax.LangVariant{syntax.LangBash, syntax.LangPOSIX} {
		syntax.Variant(language)(parser)
		if file, err := parser.Parse(strings.NewReader(script), ""); err == nil {
			return file
		}
	}
	return nil
}

// findRegions lists outer regions before those within them. A script that does
// not parse has none, and the shell will say what is wrong with it.
func findRegions(script string) []region {
	file := parse(syntax.NewParser(), script)
	if file == nil {
		return nil
	}
	var regions []region
	add := func(node syntax.Node, setting setting, delimiter string) {
		regions = append(regions, region{int(node.Pos().Offset()), int(node.End().Offset()), setting, delimiter})
	}
	addNumbers := func(numbers ...syntax.ArithmExpr) {
		for _, number := range numbers {
			if number != nil {
				add(number, arithmetic, "")
			}
		}
	}
	indexed := !strings.Contains(script, " -A ") // an associative array's keys are text
	syntax.Walk(file, func(node syntax.Node) bool {
		switch node := node.(type) {
		case *syntax.BinaryTest:
			if slices.Contains([]string{"-eq", "-ne", "-lt", "-le", "-gt", "-ge"}, node.Op.String()) {
				add(node, arithmetic, "")
			}
		case *syntax.ParamExp:
			if node.Slice != nil {
				addNumbers(node.Slice.Offset, node.Slice.Length)
			}
			if indexed {
				addNumbers(node.Index)
			}
		case *syntax.Assign:
			if indexed {
				addNumbers(node.Index)
			}
		case *syntax.CmdSubst:
			add(node, bare, "")
		case *syntax.DblQuoted:
			add(node, doubleQuoted, "")
		case *syntax.ArithmExp, *syntax.ArithmCmd, *syntax.CStyleLoop, *syntax.LetClause:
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

// innermost gives the region that decides how a slot is read. Quotes do not
// take it out of arithmetic; only a command's substitution does.
func innermost(regions []region, s slot) (found region) {
	for _, r := range regions {
		if r.start <= s.start && s.start < r.end && (found.setting != arithmetic || r.setting == bare) {
			found = r
		}
	}
	return found
}
