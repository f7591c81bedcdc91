package local

import (
	"errors"
	"os"
	"sync/atomic"
	"time"

	"gpurun/internal/pool/queue"
	"gpurun/internal/pool/state"
	"gpurun/internal/user/private"
)

// OpenCopy opens the file of --log. What is in it already stays.
func OpenCopy(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666)
}

// A logCopy keeps the file of --log in step with the log.
type logCopy struct {
	log     string
	file    *os.File
	reached atomic.Int64 // in the log
	ended   chan struct{}
}

func (c *logCopy) Write(data []byte) (int, error) {
	n, err := c.file.Write(data)
	c.reached.Add(int64(n))
	return n, err
}

// copyLog copies, if the job has --log, until the function that it returns is called.
func (j *job) copyLog(w *logWriter) (finish func()) {
	if j.spec.Log == "" || j.plan != nil {
		return func() {}
	}
	c, done := &logCopy{log: w.path, ended: make(chan struct{})}, make(chan struct{})
	c.reached.Store(w.start)
	j.logCopy = c
	go func(path string) {
		defer close(c.ended)
		var err error
		if c.file, err = OpenCopy(path); err == nil {
			err = errors.Join(private.Follow(c.log, c.reached.Load(), c, done), c.file.Close())
		}
		if err != nil {
			j.console.Say("warning: --log: " + err.Error())
		}
	}(j.spec.Log)
	return func() {
		close(done)
		<-c.ended
	}
}

// catchUp reports whether all of the log so far is copied in time, or never will be.
func (c *logCopy) catchUp(patience time.Duration) bool {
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

// awaitLogCopy lets those who wait for the job find all its output in the file.
// A slow file does not hold up the GPUs.
func (j *job) awaitLogCopy() {
	if j.logCopy != nil && !j.logCopy.catchUp(20*time.Millisecond) {
		j.member.Change(func(tx *queue.Tx, entry *state.Job) { tx.Unclaim(entry, tx.Now) })
		j.logCopy.catchUp(time.Minute)
	}
}
