package sweep

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"gpurun/internal/text/display"
)

// A habit of shell scripts does harm in a job.
type habit struct {
	possible func(script string) bool // spares most lines the parser
	found    func(*syntax.File) bool
	advice   string
}

var (
	hidesFailures = habit{mayBackground, endsInBareWait,
		"ends in a bare wait, which returns 0 even if what it waits for fails; leave it out, and gpurun waits and " +
			"gives the true result"}
	onlyPrepares = habit{mayOnlyPrepare, func(file *syntax.File) bool { return preparations(file.Stmts...) },
		"only prepares a shell, and each line has a shell of its own; do that before gpurun, or on each line, with &&"}
)

// Warnings tells of values and lines that probably do not mean what they were
// meant to. Of each kind of line it names only the first.
func (p *Plan) Warnings() []string {
	var warnings []string
	for _, axis := range p.Axes {
		if given, meant := axis.misspelt(); meant != "" {
			show := func(values string) string { return display.Cut(display.Command([]string{values}), 40) }
			warnings = append(warnings,
				fmt.Sprintf("%s is one value; for a run with each, write %s=%s", show(given), axis.Name, show(meant)))
		}
	}
	parser := syntax.NewParser()
	for _, h := range []habit{hidesFailures, onlyPrepares} {
		if i := slices.IndexFunc(p.Lines, func(line string) bool { return h.in(parser, line) }); i >= 0 {
			line := display.Cut(display.Text(display.Mask(p.Lines[i : i+1])[0]), 40)
			warnings = append(warnings, fmt.Sprintf("run %d (%s) %s", i+1, line, h.advice))
		}
	}
	return warnings
}

// ScriptWarnings is Warnings for the string of -c.
func ScriptWarnings(script string) []string {
	if hidesFailures.in(syntax.NewParser(), script) {
		return []string{"the command " + hidesFailures.advice}
	}
	return nil
}

func (h habit) in(parser *syntax.Parser, script string) bool {
	if !h.possible(script) {
		return false
	}
	file := parse(parser, script)
	return file != nil && h.found(file)
}

// misspelt finds a value that looks like a list or a range. Where there are two
// such values, as in 0-9,10-19, they are taken to be meant.
func (a Axis) misspelt() (given, meant string) {
	others := slices.DeleteFunc(slices.Clone(a.Items), func(item Item) bool { return item.Count > 0 || number(item.Text) })
	if len(others) != 1 {
		return "", ""
	}
	given = others[0].Text
	words := strings.Fields(given)
	if len(words) > 1 && (len(words) == strings.Count(given, "\n")+1 ||
		!slices.ContainsFunc(words, func(word string) bool { return !number(word) })) {
		return given, strings.Join(words, ",")
	}
	first, last, _ := strings.Cut(given, "-")
	from, _ := strconv.Atoi(first)
	to, _ := strconv.Atoi(last)
	years := from >= 1900 && to < 2100
	if given == fmt.Sprintf("%d-%d", from, to) && from < to && !years { // so not the date 01-05
		return given, first + ".." + last
	}
	return "", ""
}

func number(text string) bool {
	_, err := strconv.ParseFloat(text, 64)
	return err == nil
}

func mayBackground(script string) bool {
	return strings.Count(script, "&") > 2*strings.Count(script, "&&")+strings.Count(script, ">&")
}

func endsInBareWait(file *syntax.File) bool {
	if len(file.Stmts) < 2 {
		return false
	}
	call, is := file.Stmts[len(file.Stmts)-1].Cmd.(*syntax.CallExpr)
	return is && len(call.Args) == 1 && call.Args[0].Lit() == "wait"
}

// preparing reports whether a command that starts so changes only its own shell.
func preparing(first, second string) bool {
	switch first {
	case "cd", "pushd", "popd", "export", "declare", "unset", "set", "source", ".", "module", "ulimit", "umask", "wait":
		return true
	}
	return second == "activate" && (first == "conda" || strings.HasSuffix(first, "mamba"))
}

// mayOnlyPrepare looks at the name of the last command that is easy to find.
func mayOnlyPrepare(line string) bool {
	for before, after, found := strings.Cut(line, " && "); found &&
		!strings.ContainsAny(before, `#'"`); before, after, found = strings.Cut(line, " && ") {
		line = after
	}
	name := ""
	for word := range strings.FieldsSeq(line) {
		switch {
		case name != "":
			return preparing(name, word)
		case !strings.Contains(word, "=") && word[0] != '#':
			name = word
		case strings.ContainsAny(word, "#'\"`(;\\"):
			return true
		}
	}
	return name == "" || preparing(name, "")
}

func preparations(list ...*syntax.Stmt) bool {
	return !slices.ContainsFunc(list, func(statement *syntax.Stmt) bool {
		switch command := statement.Cmd.(type) {
		case *syntax.DeclClause:
			return false
		case *syntax.BinaryCmd:
			return !preparations(command.X, command.Y)
		case *syntax.CallExpr:
			var words [2]string
			for i := range min(len(command.Args), 2) {
				words[i] = command.Args[i].Lit()
			}
			return len(command.Args) > 0 && !preparing(words[0], words[1])
		}
		return true
	})
}
