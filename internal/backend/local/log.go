package local

import (
	"errors"
	"io"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// logWriter takes the words of a keeper whose task writes to a log. The task
// writes there directly, so that it does not depend on its keeper.
type logWriter struct {
	mu     sync.Mutex
	before io.Writer // if set, gets the words in the log's place
	path   string
	start  int64 // where this keeper's part of the log begins
}

// open makes the job's log this process's standard output and error.
func (w *logWriter) open(j *job) error {
	log, err := j.openLog()
	if err != nil {
		return err
	}
	defer log.Close()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.path = log.Name()
	w.start, err = log.Seek(0, io.SeekEnd)
	return errors.Join(err, unix.Dup2(int(log.Fd()), 1), unix.Dup2(int(log.Fd()), 2))
}

// Write starts on a new line, wherever the task has left off.
func (w *logWriter) Write(line []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.before != nil {
		return w.before.Write(line)
	}
	if log, err := os.Open(w.path); err == nil {
		defer log.Close()
		last := []byte{'\n'}
		if _, err := log.Seek(-1, io.SeekEnd); err == nil {
			_, _ = log.Read(last) // unread, it calls for nothing
		}
		if last[0] != '\n' {
			line = append([]byte{'\n'}, line...)
		}
	}
	return unix.Write(2, line)
}
