// Package shell reads commands as people type them: it looks through quotes and
// wrappers for the program that does the work, and mends a command in place.
// It runs nothing and expands nothing.
package shell

import (
	"path"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// A Text is shell source, or a word with its quotes taken off. It knows where
// each of its bytes stood in the whole command, so that a command within
// bash -c '...' can be mended in place.
type Text struct {
	Value      string
	Origins    []int
	Start, End int // in the whole command, with the quotes
}

// Whole is a command that is one line of shell.
func Whole(command string) Text {
	t := Text{Value: command, Origins: make([]int, len(command)), End: len(command)}
	for i := range t.Origins {
		t.Origins[i] = i
	}
	return t
}

// bounds are the node's in this text.
func (t Text) bounds(node syntax.Node) (from, to int) {
	to = min(int(node.End().Offset()), len(t.Value))
	return min(int(node.Pos().Offset()), to), to
}

// Span is where the node stands in the whole command.
func (t Text) Span(node syntax.Node) (start, end int) {
	from, to := t.bounds(node)
	if from == to {
		return t.End, t.End
	}
	return t.Origins[from], t.Origins[to-1] + 1
}

// Word takes the quotes off. Expansions stay as they were written.
func (t Text) Word(w *syntax.Word) Text {
	var word Text
	if w == nil {
		return word
	}
	var value []byte
	take := func(from, to int, escapes func(byte) bool) {
		for i := from; i < to; i++ {
			if t.Value[i] == '\\' && i+1 < to && escapes != nil && escapes(t.Value[i+1]) {
				i++
				if t.Value[i] == '\n' {
					continue
				}
			}
			value, word.Origins = append(value, t.Value[i]), append(word.Origins, t.Origins[i])
		}
	}
	for _, part := range w.Parts {
		switch from, to := t.bounds(part); part.(type) {
		case *syntax.Lit:
			take(from, to, func(byte) bool { return true })
		case *syntax.SglQuoted:
			take(from+strings.IndexByte(t.Value[from:to], '\'')+1, to-1, nil)
		case *syntax.DblQuoted:
			take(from+strings.IndexByte(t.Value[from:to], '"')+1, to-1, func(c byte) bool {
				return strings.IndexByte("$`\"\\\n", c) >= 0
			})
		default:
			take(from, to, nil)
		}
	}
	word.Value = string(value)
	word.Start, word.End = t.Span(w)
	return word
}

// Verbatim is the node's own source.
func (t Text) Verbatim(node syntax.Node) Text {
	from, to := t.bounds(node)
	part := Text{Value: t.Value[from:to], Origins: t.Origins[from:to]}
	part.Start, part.End = t.Span(node)
	return part
}

// Join puts words together as eval does.
func Join(words []Text) Text {
	var line Text
	var value strings.Builder
	for _, word := range words {
		value.WriteString(word.Value + " ")
		line.Origins, line.End = append(append(line.Origins, word.Origins...), word.End), word.End
	}
	line.Value = value.String()
	return line
}

// Program is the word without its directory.
func (t Text) Program() string { return path.Base(t.Value) }

// IsOption reports whether the word is a dash and more.
func (t Text) IsOption() bool { return len(t.Value) > 1 && t.Value[0] == '-' }

// Values gives the words as strings.
func Values(words []Text) []string {
	list := make([]string, len(words))
	for i, word := range words {
		list[i] = word.Value
	}
	return list
}
