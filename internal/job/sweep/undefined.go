package sweep

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/xrash/smetrics"
	"mvdan.cc/sh/v3/syntax"
)

// Undefined warns of each {NAME} in a command or in the job's name that no axis has.
// Braces that belong to another program's language are let pass.
func (p *Plan) Undefined(template []string, jobName string) (warnings []string) {
	seen := map[string]bool{}
	for _, axis := range p.Axes {
		seen[axis.Name] = true
	}
	for _, word := range append(plainWords(template), jobName) {
		for _, name := range bracedNames(word) {
			if !seen[name] {
				seen[name] = true
				warnings = append(warnings,
					fmt.Sprintf("no --each defines {%s}, so it is passed on as it is; %s", name, p.remedy(name)))
			}
		}
	}
	return warnings
}

func (p *Plan) remedy(name string) string {
	remedy, least := "add --each "+name+"=VALUES", min(len(name)/3, 2)+1
	for _, axis := range p.Axes {
		typed, defined := []byte(strings.ToLower(name)), []byte(strings.ToLower(axis.Name))
		edits := smetrics.WagnerFischer(string(typed), string(defined), 1, 1, 1)
		slices.Sort(typed)
		slices.Sort(defined)
		if slices.Equal(typed, defined) {
			edits = 0 // its letters are in another order
		}
		if edits < least {
			remedy, least = "did you mean {"+axis.Name+"}?", edits
		}
	}
	return remedy
}

// plainWords lists the words of a command in which braces have no meaning that is known.
func plainWords(command []string) (words []string) {
	inShell := false
	for i, word := range command {
		switch path.Base(word) {
		case "awk", "gawk", "mawk", "jq", "yq", "perl", "ruby", "node", "xargs", "parallel", "snakemake":
			return words
		case "sh", "bash", "dash", "zsh":
			inShell = true
		}
		switch {
		case inShell && i > 0 && strings.HasPrefix(command[i-1], "-") && strings.HasSuffix(command[i-1], "c"):
			words = append(words, scriptWords(word)...)
		case !formats(word):
			words = append(words, word)
		}
	}
	return words
}

// formats reports whether a word is Python that fills in braces itself.
func formats(word string) bool {
	for at := range len(word) {
		before := strings.TrimSuffix(word[:at], "r")
		if (word[at] == '"' || word[at] == '\'') && strings.HasSuffix(before, "f") {
			if prefix := before[len(strings.TrimRight(before, letters+digits)):]; prefix == "f" || prefix == "rf" {
				return true
			}
		}
	}
	return strings.Contains(word, ".format")
}

// scriptWords is plainWords for each command of a script. Here-documents may be in any language.
func scriptWords(script string) (words []string) {
	file := parse(syntax.NewParser(), script)
	if file == nil {
		return nil
	}
	for node := range syntax.Preorder(file) {
		switch node := node.(type) {
		case *syntax.Assign:
			words = append(words, literal(node.Value))
		case *syntax.Redirect:
			words = append(words, literal(node.Word))
		case *syntax.CallExpr:
			var command []string
			for _, arg := range node.Args {
				command = append(command, literal(arg))
			}
			words = append(words, plainWords(command)...)
		}
	}
	return words
}

// literal is a word without its quotes, and without the commands within it.
func literal(word *syntax.Word) (text string) {
	if word == nil {
		return ""
	}
	syntax.Walk(word, func(node syntax.Node) bool {
		switch node := node.(type) {
		case *syntax.Lit:
			text += node.Value
		case *syntax.SglQuoted:
			text += node.Value
		case *syntax.CmdSubst, *syntax.ProcSubst, *syntax.ParamExp:
			text += " "
			return false
		}
		return true
	})
	return text
}

// bracedNames finds each {NAME}, but not the shell's ${NAME} and {a..z}, curl's %{NAME},
// git's @{u} and ^{tree}, a template's {{NAME}}, or TeX's \emph{NAME}.
func bracedNames(word string) (names []string) {
	const longest = 40
	for at := range len(word) {
		if word[at] != '{' {
			continue
		}
		before := word[:at]
		name, after, closed := strings.Cut(word[at+1:min(len(word), at+1+longest)], "}")
		switch {
		case !closed || !validName(name) || strings.Contains(name, ".."):
		case at > 0 && strings.IndexByte("$%@^", word[at-1]) >= 0:
		case strings.HasSuffix(before, "{") && strings.HasPrefix(after, "}"):
		case strings.HasSuffix(strings.TrimRight(before, letters), `\`):
		default:
			names = append(names, name)
		}
	}
	return names
}
