// Package display turns values into the words and tables that people read.
//
// Names and commands come from other users, so whatever reaches a terminal
// goes through Text, Command or Table, and a command goes through Mask before
// it reaches a shared file.
package display

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"gpurun/internal/sys/wire"
)

// Text gives s as one line that is safe for a terminal. Control characters,
// direction overrides and invalid bytes are shown as escapes.
func Text(s string) string {
	if visible(s) {
		return s
	}
	var out strings.Builder
	for s != "" {
		_, size := utf8.DecodeRuneInString(s)
		if character := s[:size]; visible(character) {
			out.WriteString(character)
		} else {
			out.WriteString(strings.Trim(strconv.Quote(character), `"`))
		}
		s = s[size:]
	}
	return out.String()
}

func visible(s string) bool {
	return printableASCII(s) || utf8.ValidString(s) && !strings.ContainsFunc(s, wire.Invisible)
}

// printableASCII is true of nearly all text, and much quicker to tell than what Unicode says of it.
func printableASCII(s string) bool {
	for i := range len(s) {
		if s[i] < ' ' || s[i] > '~' {
			return false
		}
	}
	return true
}

// Command shows args on one line that is safe for a terminal, quoted where a
// shell would need it.
func Command(args []string) string {
	words := make([]string, len(args))
	for i, arg := range args {
		switch {
		case !visible(arg):
			words[i] = "$'" + Text(strings.ReplaceAll(strings.ReplaceAll(arg, `\`, `\\`), `'`, `\'`)) + "'"
		case i > 0 && bare(arg):
			words[i] = arg
		case strings.Contains(arg, "'") && !strings.ContainsAny(arg, "\"$`\\!"):
			words[i] = `"` + arg + `"`
		default:
			words[i] = Quote(arg)
		}
	}
	return strings.Join(words, " ")
}

// Quote gives a word that a POSIX shell reads as exactly s. It keeps control
// characters, so it is for shells; Command is for terminals.
func Quote(s string) string {
	// As the first word of a command, a=b would be an assignment.
	if bare(s) && (s[0] == '-' || !strings.Contains(s, "=")) {
		return s
	}
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}

func bare(s string) bool {
	for i := range len(s) {
		if !alphanumeric(s[i]) && strings.IndexByte("_-+=.,/:@%", s[i]) < 0 {
			return false
		}
	}
	return s != ""
}

func alphanumeric(c byte) bool {
	return '0' <= c && c <= '9' || 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z'
}

// OneLine makes another program's words fit into a message.
func OneLine(text string) string {
	return strings.Join(strings.FieldsFunc(strings.ToValidUTF8(text, "?"), func(r rune) bool {
		return r == ' ' || !unicode.IsPrint(r)
	}), " ")
}

// Title is a job's name, with those of its values, each NAME=VALUE, that the name does not show.
func Title(name string, params []string) string {
	title := name
	for _, param := range params {
		if _, value, _ := strings.Cut(param, "="); !strings.Contains(name, value) {
			title += " " + param
		}
	}
	return strings.TrimPrefix(title, " ")
}
