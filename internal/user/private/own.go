package private

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"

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

// TaskOutput passes on a log, given from its start, without gpurun's lines.
// In one that has no list, they are those that begin with prefix.
type TaskOutput struct {
	Out         io.Writer
	Log, Prefix string

	offset   int64
	midLine  bool
	dropping bool
}

func (t *TaskOutput) Write(data []byte) (int, error) {
	size := len(data)
	if own, err := os.Open(ownPath(t.Log)); err == nil {
		data = t.withoutListed(own, data)
	} else {
		data = t.withoutPrefixed(data)
	}
	t.offset += int64(size)
	_, err := t.Out.Write(data)
	return size, err
}

func (t *TaskOutput) withoutListed(own *os.File, data []byte) (kept []byte) {
	defer own.Close()
	_ = unix.Flock(int(own.Fd()), unix.LOCK_SH)
	var from, start, end int64
	for list := bufio.NewReader(own); ; {
		if _, err := fmt.Fscanln(list, &start, &end); err != nil {
			return append(kept, data[from:]...)
		}
		start, end = min(max(start-t.offset, from), int64(len(data))), min(max(end-t.offset, from), int64(len(data)))
		kept, from = append(kept, data[from:start]...), end
	}
}

func (t *TaskOutput) withoutPrefixed(data []byte) (kept []byte) {
	for line := range bytes.Lines(data) {
		if !t.midLine {
			t.dropping = bytes.HasPrefix(line, []byte(t.Prefix))
		}
		if t.midLine = line[len(line)-1] != '\n'; !t.dropping {
			kept = append(kept, line...)
		}
	}
	return kept
}
