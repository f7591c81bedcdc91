package hook

import (
	"path"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// A text is shell source, or a word with its quotes taken off. It knows where
// each of its bytes stood in the agent's command, so that a command within
// bash -c '...' can be mended in place.
type text struct {
	value      string
	origins    []int
	start, end int // in the agent's command, with the quotes
}

func wholeCommand(command string) text {
	t := text{value: command, origins: make([]int, len(command)), end: len(command)}
	for i := range t.origins {
		t.origins[i] = i
	}
	return t
}

// bounds are the node's in this text.
func (t text) bounds(node syntax.Node) (from, to int) {
	to = min(int(node.End().Offset()), len(t.value))
	return min(int(node.Pos().Offset()), to), to
}

// span is where the node stands in the agent's command.
func (t text) span(node syntax.Node) (start, end int) {
	from, to := t.bounds(node)
	if from == to {
		return t.end, t.end
	}
	return t.origins[from], t.origins[to-1] + 1
}

// word takes the quotes off. Expansions stay as they were written.
func (t text) word(w *syntax.Word) text {
	var word text
	if w == nil {
		return word
	}
	var value []byte
	take := func(from, to int, escapes func(byte) bool) {
		for i := from; i < to; i++ {
			if t.value[i] == '\\' && i+1 < to && escapes != nil && escapes(t.value[i+1]) {
				if i++; t.value[i] == '\n' {
					continue
				}
			}
			value, word.origins = append(value, t.value[i]), append(word.origins, t.origins[i])
		}
	}
	for _, part := range w.Parts {
		switch from, to := t.bounds(part); part.(type) {
		case *syntax.Lit:
			take(from, to, func(byte) bool { return true })
		case *syntax.SglQuoted:
			take(from+strings.IndexByte(t.value[from:to], '\'')+1, to-1, nil)
		case *syntax.DblQuoted:
			take(from+strings.IndexByte(t.value[from:to], '"')+1, to-1, func(c byte) bool { return strings.IndexByte("$`\"\\\n", c) >= 0 })
		default:
			take(from, to, nil)
		}
	}
	word.value = string(value)
	word.start, word.end = t.span(w)
	return word
}

// verbatim is the node's own source.
func (t text) verbatim(node syntax.Node) text {
	from, to := t.bounds(node)
	part := text{value: t.value[from:to], origins: t.origins[from:to]}
	part.start, part.end = t.span(node)
	return part
}

// join puts words together as eval does.
func join(words []text) text {
	var line text
	var value strings.Builder
	for _, word := range words {
		value.WriteString(word.value + " ")
		line.origins, line.end = append(append(line.origins, word.origins...), word.end), word.end
	}
	line.value = value.String()
	return line
}

func (t text) program() string { return path.Base(t.value) }

func (t text) isOption() bool { return len(t.value) > 1 && t.value[0] == '-' }

func values(words []text) []string {
	list := make([]string, len(words))
	for i, word := range words {
		list[i] = word.value
	}
	return list
}
