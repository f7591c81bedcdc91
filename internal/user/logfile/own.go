package logfile

import (
	"bytes"
	"os"
	"slices"
)

// ownLines finds gpurun's lines in a log. If its index lists none but the gap's, as
// under Slurm, they are those that begin with prefix. A nil one finds none.
type ownLines struct {
	prefix            string
	midLine, dropping bool
}

func (o *ownLines) byPrefix(x index) bool {
	return o.prefix != "" && !slices.ContainsFunc(x.spans, func(s span) bool { return s != x.gap.span })
}

// beginsTaskLine reports whether a line of the log is still one without gpurun's.
func (o *ownLines) beginsTaskLine(log *os.File, x index, at int64) bool {
	if o == nil {
		return true
	}
	if o.byPrefix(x) && string(readAt(log, at, int64(len(o.prefix)))) == o.prefix {
		return false
	}
	for _, s := range slices.Backward(x.spans) {
		if s.start <= at && at < s.end {
			return false
		} else if s.end == at {
			at = s.start
		}
	}
	return !midLine(log, at)
}

// without takes them out of the data at an offset.
func (o *ownLines) without(x index, data []byte, offset int64) (kept []byte) {
	if o == nil {
		return data
	}
	var from int64
	for _, s := range x.spans {
		start, end := min(max(s.start-offset, from), int64(len(data))), min(max(s.end-offset, from), int64(len(data)))
		kept, from = append(kept, data[from:start]...), end
	}
	kept = append(kept, data[from:]...)
	if o.byPrefix(x) {
		return o.withoutPrefixed(kept)
	}
	return kept
}

func (o *ownLines) withoutPrefixed(data []byte) (kept []byte) {
	for line := range bytes.Lines(data) {
		if !o.midLine {
			o.dropping = bytes.HasPrefix(line, []byte(o.prefix))
		}
		o.midLine = line[len(line)-1] != '\n'
		if !o.dropping {
			kept = append(kept, line...)
		}
	}
	return kept
}
