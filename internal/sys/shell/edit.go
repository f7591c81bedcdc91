package shell

import (
	"cmp"
	"slices"
	"strings"
)

// An Edit replaces part of the whole command.
type Edit struct {
	Start, End int
	With       string
}

// Apply makes the edits, but for any that overlaps an earlier one.
func Apply(command string, edits []Edit) string {
	slices.SortStableFunc(edits, func(a, b Edit) int { return cmp.Or(a.Start-b.Start, a.End-b.End) })
	var edited strings.Builder
	done := 0
	for _, e := range slices.Compact(edits) {
		if e.Start >= done && e.Start <= e.End && e.End <= len(command) {
			edited.WriteString(command[done:e.Start] + e.With)
			done = e.End
		}
	}
	return edited.String() + command[done:]
}

// Slice is part of the text, without the quotes around it.
func (t Text) Slice(from, to int) Text {
	if from == to {
		return Text{Start: t.End, End: t.End}
	}
	return Text{Value: t.Value[from:to], Origins: t.Origins[from:to], Start: t.Origins[from], End: t.Origins[to-1] + 1}
}

// Tail is the text's last n bytes.
func (t Text) Tail(n int) Text { return t.Slice(len(t.Value)-n, len(t.Value)) }

// Split cuts the text at each separator.
func (t Text) Split(separator string) (parts []Text) {
	from := 0
	for part := range strings.SplitSeq(t.Value, separator) {
		parts = append(parts, t.Slice(from, from+len(part)))
		from += len(part) + len(separator)
	}
	return parts
}

// Replace is the edit that puts something else in the text's place.
func (t Text) Replace(with string) Edit { return Edit{Start: t.Start, End: t.End, With: with} }

// Unbroken reports whether the text stands in the whole command just as it is, with
// no quote or escape within it, which an edit of several words could cut in two.
func (t Text) Unbroken() bool {
	return len(t.Origins) == 0 || t.Origins[len(t.Origins)-1]-t.Origins[0] == len(t.Origins)-1
}
