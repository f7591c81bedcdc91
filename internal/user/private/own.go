package private

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// gpurun's own lines stand in a log among the task's output. A file beside it has
// "START END" for each, since a task may print anything. Whoever writes or reads
// that file holds a flock on it, so that no line is in the log without being listed.

func ownPath(log string) string { return log + ".own" }

// WriteOwn adds one of gpurun's lines to a log, on a new line wherever the task has left off.
func WriteOwn(log *os.File, line []byte) error {
	last := []byte{'\n'}
	if size, err := log.Seek(0, io.SeekEnd); err == nil && size > 0 {
		_, _ = log.ReadAt(last, size-1) // unread, it calls for nothing
	}
	if last[0] != '\n' {
		line = append([]byte{'\n'}, line...)
	}
	own, ownErr := create(ownPath(log.Name()), os.O_WRONLY|os.O_APPEND)
	if ownErr == nil {
		defer own.Close()
		_ = unix.Flock(int(own.Fd()), unix.LOCK_EX) // without locks, a follower may show the line
	}
	n, err := log.Write(line)
	if end, _ := log.Seek(0, io.SeekCurrent); ownErr == nil {
		_, ownErr = fmt.Fprintln(own, end-int64(n), end)
	}
	return errors.Join(err, ownErr)
}

type span struct{ start, end int64 }

func readSpans(own io.Reader) (spans []span) {
	for list := bufio.NewReader(own); ; {
		var s span
		if _, err := fmt.Fscanln(list, &s.start, &s.end); err != nil {
			return spans
		}
		spans = append(spans, s)
	}
}

// ownLines finds gpurun's lines in a log. In one that has no list, they are those
// that begin with prefix. A nil one finds none.
type ownLines struct {
	prefix string
	list   *os.File // stays with its log when both are replaced
	spans  []span

	midLine, dropping bool
}

// load brings the spans up to date.
func (o *ownLines) load(log *os.File) {
	for o != nil {
		known := o.list != nil
		if !known {
			if o.list, _ = os.Open(ownPath(log.Name())); o.list == nil {
				return
			}
		}
		_ = unix.Flock(int(o.list.Fd()), unix.LOCK_SH)
		ours := known || !replaced(o.list) && !replaced(log)
		if ours {
			o.spans = readSpans(io.NewSectionReader(o.list, 0, math.MaxInt64))
		}
		if _ = unix.Flock(int(o.list.Fd()), unix.LOCK_UN); ours {
			return
		}
		if o.forget(); replaced(log) {
			return
		}
	}
}

func (o *ownLines) forget() {
	if o != nil {
		o.list.Close()
		o.list, o.spans = nil, nil
	}
}

// beginsTaskLine reports whether a line of the log is still one without gpurun's.
func (o *ownLines) beginsTaskLine(log *os.File, at int64) bool {
	switch {
	case o == nil:
		return true
	case o.list == nil:
		return string(readAt(log, at, len(o.prefix))) != o.prefix
	}
	for _, s := range slices.Backward(o.spans) {
		if s.start <= at && at < s.end {
			return false
		} else if s.end == at {
			at = s.start
		}
	}
	return at == 0 || string(readAt(log, at-1, 1)) == "\n"
}

func readAt(file *os.File, at int64, size int) []byte {
	data := make([]byte, size)
	n, _ := file.ReadAt(data, at) // what was read will do
	return data[:n]
}

// without takes them out of the data at an offset.
func (o *ownLines) without(data []byte, offset int64) (kept []byte) {
	switch {
	case o == nil:
		return data
	case o.list == nil:
		return o.withoutPrefixed(data)
	}
	var from int64
	for _, s := range o.spans {
		start, end := min(max(s.start-offset, from), int64(len(data))), min(max(s.end-offset, from), int64(len(data)))
		kept, from = append(kept, data[from:start]...), end
	}
	return append(kept, data[from:]...)
}

func (o *ownLines) withoutPrefixed(data []byte) (kept []byte) {
	for line := range bytes.Lines(data) {
		if !o.midLine {
			o.dropping = bytes.HasPrefix(line, []byte(o.prefix))
		}
		if o.midLine = line[len(line)-1] != '\n'; !o.dropping {
			kept = append(kept, line...)
		}
	}
	return kept
}
