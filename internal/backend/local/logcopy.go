package local

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync/atomic"
	"time"

	"gpurun/internal/job"
	"gpurun/internal/user/private"
)

// A logCopy keeps the file of --log in step with the log. A nil one has nothing to do.
type logCopy struct {
	log         string
	file        *os.File
	reached     atomic.Int64 // in the log
	done, ended chan struct{}
}

func startLogCopy(log *os.File, path string, words io.Writer) *logCopy {
	c := &logCopy{log: log.Name(), done: make(chan struct{}), ended: make(chan struct{})}
	start, _ := log.Seek(0, io.SeekEnd) // a file can always tell
	c.reached.Store(start)
	go func() {
		defer close(c.ended)
		var err error
		if c.file, err = private.OpenCopy(path); err == nil {
			err = errors.Join(private.View{Path: c.log, From: start}.Follow(c, c.done), c.file.Close())
		}
		if err != nil {
			fmt.Fprintf(words, "%swarning: --log: %v\n", job.Prefix, err)
		}
	}()
	return c
}

func (c *logCopy) Write(data []byte) (int, error) {
	n, err := c.file.Write(data)
	c.reached.Add(int64(n))
	return n, err
}

// catchUp reports whether all of the log so far is copied in time, or never will be.
func (c *logCopy) catchUp(patience time.Duration) bool {
	if c == nil {
		return true
	}
	info, err := os.Stat(c.log)
	for limit := time.After(patience); err == nil && c.reached.Load() < info.Size(); {
		select {
		case <-c.ended:
			return true
		case <-limit:
			return false
		case <-time.After(time.Millisecond):
		}
	}
	return true
}

func (c *logCopy) finish() {
	if c != nil {
		close(c.done)
		<-c.ended
	}
}
