package logfile

import (
	"errors"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// OpenCopy opens the file of --log, and makes its directories. What is in it already stays.
func OpenCopy(path string) (*Writer, error) {
	if dir, _ := filepath.Split(path); dir != "" {
		_ = os.MkdirAll(dir, 0o777) // the next line says what is wrong
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666)
	if err != nil {
		return nil, err
	}
	w := New(readable(file))
	w.foreign, w.base = true, sizeOf(w.file)
	return w, nil
}

// readable opens a regular file anew, so that a cut can read its end. A FIFO must not be its own reader.
func readable(file *os.File) *os.File {
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return file
	}
	both := reopen(file, unix.O_RDWR|unix.O_APPEND)
	if both == nil {
		return file
	}
	file.Close()
	return both
}

// A Copy keeps the file of --log in step with a log. It reads the log, so a file
// that is slow does not hold the task up. A nil one has nothing to do.
//
// The file may have more room than the log. So a copy keeps a read lock on the
// positions that it has yet to copy, and a cut waits a moment for those.
type Copy struct {
	log         string
	reached     atomic.Int64 // a position
	done, ended chan struct{}
}

// claimBase puts those locks past all data, since SMB's keep writers out.
const claimBase = 1 << 62

// StartCopy copies to path all that is added to the log from now on.
func StartCopy(log, path string, warn func(string)) *Copy {
	c := &Copy{log: log, done: make(chan struct{}), ended: make(chan struct{})}
	start := End(log)
	c.reached.Store(start)
	claim, _ := os.Open(log) // without a claim, a cut does not wait
	_ = unix.FcntlFlock(claim.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_RDLCK, Start: claimBase + start})
	r := &reader{path: log, offset: start, passed: func(position int64) {
		c.reached.Store(position)
		_ = unix.FcntlFlock(claim.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_UNLCK, Len: claimBase + position})
	}}
	go func() {
		defer close(c.ended)
		defer claim.Close()
		if err := c.run(r, path, warn); err != nil {
			warn(err.Error())
		}
	}()
	return c
}

func (c *Copy) run(r *reader, path string, warn func(string)) error {
	defer r.close()
	to, err := OpenCopy(path)
	if err != nil {
		return err
	}
	to.warn = warn
	changes := newWatcher()
	defer changes.close()
	return errors.Join(r.follow(to, c.done, changes, followPoll), to.Close())
}

// awaitCopy lets a copy, in whatever process, come within tail bytes of the log's end.
func (w *Writer) awaitCopy(tail int64) {
	if w.foreign {
		return
	}
	needed := End(w.file.Name()) - max(tail-lineReach, 0)
	w.forCopy.await(func() bool {
		claim := unix.Flock_t{Type: unix.F_WRLCK, Start: claimBase, Len: max(needed, 1)}
		return unix.FcntlFlock(w.file.Fd(), unix.F_OFD_GETLK, &claim) != nil || claim.Type == unix.F_UNLCK
	})
}

// CatchUp reports whether all of the log so far is copied in time, or never will be.
func (c *Copy) CatchUp(patience time.Duration) bool {
	if c == nil {
		return true
	}
	end := End(c.log)
	for limit := time.After(patience); c.reached.Load() < end; {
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

// Finish returns when the rest has been copied.
func (c *Copy) Finish() {
	if c != nil {
		close(c.done)
		<-c.ended
	}
}
