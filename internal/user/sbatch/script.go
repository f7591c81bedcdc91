// Package sbatch reads the #SBATCH lines of a script, which gpurun does not obey,
// and says which of gpurun's flags mean the same.
package sbatch

import (
	"bufio"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"gpurun/internal/job"
	"gpurun/internal/task/program"
)

// maxScript is how much of a script is read.
const maxScript = 1 << 20

// Script is a file with #SBATCH lines.
type Script struct {
	Name     string // as the command gives it
	options  []option
	body     string   // what follows the lines
	settings []string // VAR=VALUE before it in the command
}

// InCommand gives the script that a command runs, if that has #SBATCH lines.
func InCommand(spec *job.Spec, args []string) *Script { return inCommand(spec, ".", args) }

func inCommand(spec *job.Spec, dir string, args []string) *Script {
	first := slices.IndexFunc(args, func(arg string) bool { return !program.Setting(arg) && arg != "env" && arg != "exec" })
	if first < 0 {
		return nil
	}
	command := args[first:]
	name, path := command[0], command[0]
	script, interpreted := program.Interpreter(command)
	switch {
	case interpreted && script > 1 && strings.HasSuffix(name, "sh") &&
		slices.Contains([]string{"-c", "-lc"}, command[script-1]):
		s := InShell(spec, command[script])
		if s != nil {
			s.settings = append(s.settings, args[:first]...)
		}
		return s
	case interpreted || name == "source" || name == ".":
		script = max(script, 1)
		for script+1 < len(command) && strings.HasPrefix(command[script-1], "-") && strings.HasSuffix(command[script-1], "o") {
			script++ // past the pipefail of -o pipefail
		}
		if script >= len(command) {
			return nil
		}
		name, path = command[script], command[script]
	case strings.Contains(name, "/"):
	case filepath.Ext(name) == "":
		return nil // most likely a binary, which must not pay for a second search of PATH
	default:
		path, _ = program.Find(spec, name) // the caller tells of one that is missing
	}
	if !filepath.IsAbs(path) {
		path = dir + "/" + path
	}
	s := read(path)
	if s != nil {
		s.Name, s.settings = name, args[:first]
	}
	return s
}

// InShell is InCommand for the string of -c.
func InShell(spec *job.Spec, text string) *Script {
	file, err := syntax.NewParser().Parse(strings.NewReader(text), "")
	if err != nil {
		return nil
	}
	dir := "."
	for node := range syntax.Preorder(file) {
		call, isCall := node.(*syntax.CallExpr)
		if !isCall {
			continue
		}
		var args []string
		for _, word := range call.Args {
			args = append(args, literal(word.Parts))
		}
		switch {
		case len(args) == 2 && args[0] == "cd" && filepath.IsAbs(args[1]):
			dir = args[1]
		case len(args) == 2 && args[0] == "cd":
			dir += "/" + args[1]
		}
		if s := inCommand(spec, dir, args); s != nil {
			s.settings = strings.Fields(text)
			return s
		}
	}
	return nil
}

// literal is a word without its quotes. What only the shell can know becomes a $.
func literal(parts []syntax.WordPart) (text string) {
	for _, part := range parts {
		switch part := part.(type) {
		case *syntax.Lit:
			text += part.Value
		case *syntax.SglQuoted:
			text += part.Value
		case *syntax.DblQuoted:
			text += literal(part.Parts)
		default:
			text += "$"
		}
	}
	return text
}

func read(path string) *Script {
	// Opening a FIFO could hang, and reading it would take the task's text.
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil // a program need not be readable
	}
	defer file.Close()
	return parse(bufio.NewReader(io.LimitReader(file, maxScript)))
}

// parse does as sbatch does: a directive begins in the first column, and the first command ends them.
func parse(text *bufio.Reader) *Script {
	const byteOrderMark = "\ufeff"
	if start, _ := text.Peek(len(byteOrderMark)); string(start) == byteOrderMark {
		_, _ = text.Discard(len(start))
	}
	var words []string
	var command string // the first, if it is indented
	for command == "" {
		next, err := text.Peek(1)
		if err != nil || !strings.Contains("#"+spaces, string(next)) {
			break // for a binary, at its first byte
		}
		line, _ := text.ReadString('\n') // the last may have no end
		if rest, isDirective := strings.CutPrefix(line, "#SBATCH"); isDirective {
			words = append(words, split(rest)...)
		} else if rest := strings.TrimLeft(line, spaces); rest != "" && rest[0] != '#' {
			command = rest
		}
	}
	if len(words) == 0 {
		return nil
	}
	body, _ := io.ReadAll(text) // as much as there is
	return &Script{options: readOptions(words), body: command + string(body)}
}

const spaces = " \t\r\n\v\f"

// split cuts a directive into words. Unlike in a shell, a backslash counts within
// any quotes, and a # begins a comment in the middle of a word too.
func split(line string) (words []string) {
	var word []byte
	var quote byte
	escaped := false
	for _, c := range []byte(strings.TrimRight(line, "\r\n")) {
		switch {
		case quote == 0 && strings.IndexByte(spaces, c) >= 0:
			words, word, escaped = append(words, string(word)), nil, false
		case escaped:
			word, escaped = append(word, c), false
		case c == '\\':
			escaped = true
		case quote != 0 && c == quote:
			quote = 0
		case quote == 0 && (c == '"' || c == '\''):
			quote = c
		case quote == 0 && c == '#':
			return withoutEmpty(append(words, string(word)))
		default:
			word = append(word, c)
		}
	}
	return withoutEmpty(append(words, string(word)))
}

func withoutEmpty(words []string) []string {
	return slices.DeleteFunc(words, func(word string) bool { return word == "" })
}
