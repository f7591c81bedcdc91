package local

import (
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/data/history"
	"gpurun/internal/job"
	"gpurun/internal/text/display"
	"gpurun/internal/user/logfile"
)

// taskLog takes a task's output and gpurun's words to the log, in order.
//
// The task writes to a pipe, since with the file itself its "> /dev/stderr" would
// empty the log. While it has a supervisor, that reads the pipe and the keeper's
// words go through it. All methods do nothing on a nil log.
type taskLog struct {
	errands
	supervisor atomic.Pointer[link]

	// The rest is the errands' own.
	file    *os.File // nil without a home: the output is then dropped
	writer  *logfile.Writer
	copy    *logfile.Copy
	pipe    *os.File
	drained chan struct{}
}

// drains counts the pipes that this process is reading.
var drains sync.WaitGroup

// open has the log written from now on, and --log's file too. It is for an errand.
func (l *taskLog) open(h *home, copyTo string) (err error) {
	l.file, err = h.OpenLog(h.id, h.run)
	if err != nil {
		return err
	}
	l.writer = logfile.New(l.file)
	l.copyTo(copyTo)
	return nil
}

func (l *taskLog) copyTo(path string) {
	if path != "" && l.file != nil {
		l.copy = logfile.StartCopy(l.file.Name(), path, func(trouble string) {
			fmt.Fprintf(l, "%swarning: --log: %s\n", job.Prefix, display.Text(trouble))
		})
	}
}

// startCopy goes on with --log's file, in the place of a keeper that was killed.
func (l *taskLog) startCopy(path string) {
	if l != nil {
		l.do(func() { l.copyTo(path) })
	}
}

// Write takes one of gpurun's lines.
func (l *taskLog) Write(line []byte) (int, error) {
	if supervisor := l.supervisor.Load(); supervisor != nil {
		supervisor.send(message{Kind: doSay, Text: string(line)})
		return len(line), nil
	}
	line = slices.Clone(line)
	l.do(func() {
		l.catchUp()
		l.writer.Say(line)
	})
	return len(line), nil
}

// drain takes over a pipe, and writes what comes through it until nobody can add more.
func (l *taskLog) drain(pipe *os.File) {
	drains.Add(1)
	l.do(func() {
		writer, drained := l.writer, make(chan struct{})
		l.pipe, l.drained = pipe, drained
		go func() {
			defer drains.Done()
			defer close(drained)
			defer pipe.Close()
			writer.Drain(pipe)
		}()
	})
}

// catchUp gets what the task has written so far into the log.
func (l *taskLog) catchUp() {
	if l.pipe == nil {
		return
	}
	raw, _ := l.pipe.SyscallConn() // fails only for a nil file
	poll := func() (events int16) {
		fds := []unix.PollFd{{Events: unix.POLLIN, Revents: unix.POLLHUP}} // as it is once it has been drained and closed
		_ = raw.Control(func(fd uintptr) {
			fds[0].Fd = int32(fd)
			_, _ = unix.Poll(fds, 0)
		})
		return fds[0].Revents
	}
	if poll()&unix.POLLHUP != 0 {
		<-l.drained
		return
	}
	for limit := time.Now().Add(200 * time.Millisecond); poll()&unix.POLLIN != 0 && time.Now().Before(limit); {
		time.Sleep(2 * time.Millisecond)
	}
}

// flush reports whether all so far is written in time, to --log's file too.
func (l *taskLog) flush(timeout time.Duration) bool {
	copier, written := l.flushOwn(timeout)
	return written && copier.CatchUp(timeout)
}

// flushOwn does not wait for --log's file, and returns what writes that.
func (l *taskLog) flushOwn(timeout time.Duration) (_ *logfile.Copy, written bool) {
	if l == nil {
		return nil, true
	}
	if supervisor := l.supervisor.Load(); supervisor != nil {
		if _, answered := supervisor.ask(askFlush, timeout); !answered {
			return nil, false
		}
	}
	var copier *logfile.Copy
	written = l.try(timeout, func() error {
		l.catchUp()
		copier = l.copy
		return nil
	})
	if !written {
		return nil, false
	}
	return copier, true
}

// close waits for the file of --log, which may be slow, but not for a home that hangs.
func (l *taskLog) close() {
	if l == nil {
		return
	}
	var copier *logfile.Copy
	answered := l.try(homeTimeout, func() error {
		copier, l.copy = l.copy, nil
		return nil
	})
	if answered {
		copier.Finish()
	}
	l.closeLater()
}

// closeLater lets a server that the task has left go on writing.
func (l *taskLog) closeLater() {
	if l == nil {
		return
	}
	l.do(func() {
		writer, drained := l.writer, l.drained
		l.file, l.writer = nil, nil
		go func() {
			if drained != nil {
				<-drained
			}
			writer.Close()
		}()
	})
}

// cutNote is for the end of a job's notice, if its logs are not whole.
func (k *keeper) cutNote() string {
	h, isSweep, note := k.home, k.sweep != nil, ""
	answered := h.urgent.try(homeTimeout, func() error {
		if gap := h.LogGap(h.id, h.run); gap.Bytes > 0 {
			note = "; " + gap.String()
		}
		if isSweep {
			if runs := h.CutRuns(h.id); runs > 0 {
				note = "; " + history.CutLogs(runs)
			}
		}
		return nil
	})
	if !answered {
		return ""
	}
	return note
}
