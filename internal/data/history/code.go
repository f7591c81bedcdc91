package history

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	"gpurun/internal/text/display"
)

// code is the same for all runs that started on the same code: a short commit, and the checksum of any edits.
func (r Line) code() string {
	if r.Commit == "" || r.Started.IsZero() {
		return ""
	}
	short := r.Commit[:min(len(r.Commit), 7)]
	switch {
	case r.Dirty == nil:
		return short + "?"
	case *r.Dirty:
		return short + "+" + cmp.Or(r.Edits, "edits")
	}
	return short
}

// codeChanges says at which runs the code changed, and which files did.
func codeChanges(runs iter.Seq[Line]) (lines []string) {
	var steps []string
	last, changed := "", map[string]bool{}
	for r := range runs {
		if code := r.code(); code != "" && code != last {
			last, steps = code, append(steps, code+" from "+r.key())
		}
		for _, file := range r.Changed {
			changed[file] = true
		}
	}
	const shown = 6
	if len(steps) > shown {
		steps = append(steps[:shown], fmt.Sprintf("and %d more", len(steps)-shown))
	}
	if len(steps) > 1 {
		lines = append(lines, "The runs did not all have the same code: "+strings.Join(steps, ", ")+".")
	}
	if len(changed) > 0 {
		files := display.Files(slices.Sorted(maps.Keys(changed)))
		lines = append(lines, "These files changed while runs waited, which --snapshot prevents: "+files)
	}
	return lines
}
