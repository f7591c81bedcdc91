package local

import (
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/job"
	"gpurun/internal/pool/history"
	"gpurun/internal/user/logfile"
	"gpurun/internal/view/display"
)

// taskLog takes a task's output and its keeper's words to the log, in order.
//
// The task writes to a pipe, since with the file itself its "> /dev/stderr" would
// empty the log. A copier reads the pipe, so that the task does not depend on
// its keeper. All methods do nothing on a nil log.
type taskLog struct {
	errands
	file   *os.File // the errands' own, as is the rest. Nil without a home: the output is then dropped
	writer *logfile.Writer
	copy   *logfile.Copy
	copied chan struct{} // closed when the copier of pipe has done; nil if it has none
	pipe   *os.File      // the present attempt's
}

// open has the log written from now on, and --log's file too.
func (l *taskLog) open(h *home, copyTo string) (err error) {
	if l.file, err = h.OpenLog(h.id, h.run); err != nil {
		return err
	}
	l.writer = logfile.New(l.file)
	if copyTo != "" {
		l.copy = logfile.StartCopy(l.file.Name(), copyTo, func(trouble string) {
			fmt.Fprintf(l, "%swarning: --log: %s\n", job.Prefix, display.Text(trouble))
		})
	}
	return nil
}

// Write takes one of gpurun's lines.
func (l *taskLog) Write(line []byte) (int, error) {
	line = slices.Clone(line)
	l.do(func() {
		l.catchUp()
		l.writer.Say(line)
	})
	return len(line), nil
}

// connect returns the standard output for an attempt.
func (l *taskLog) connect() (*os.File, error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return nil, os.NewSyscallError("pipe", err)
	}
	l.do(func() { l.pipe, l.copied = os.NewFile(uintptr(ends[0]), "output"), nil })
	return os.NewFile(uintptr(ends[1]), "output"), nil
}

func (l *taskLog) startCopier() {
	if l != nil {
		l.do(l.catchUp)
	}
}

// disconnect ends an attempt's output. A server that the task has left keeps the copier.
func (l *taskLog) disconnect() {
	if l != nil {
		l.do(func() {
			l.catchUp()
			l.pipe = nil
		})
	}
}

// catchUp gets what the task has written so far into the log.
func (l *taskLog) catchUp() {
	if l.pipe == nil {
		return
	}
	raw, _ := l.pipe.SyscallConn() // fails only for a nil file
	poll := func() (events int16) {
		fds := []unix.PollFd{{Events: unix.POLLIN, Revents: unix.POLLHUP}} // as it is once the copier has closed it
		_ = raw.Control(func(fd uintptr) {
			fds[0].Fd = int32(fd)
			_, _ = unix.Poll(fds, 0)
		})
		return fds[0].Revents
	}
	events := poll()
	if events == unix.POLLHUP && l.copied == nil { // it has ended, and written nothing
		l.pipe.Close()
		l.pipe = nil
		return
	}
	over := events&unix.POLLHUP != 0
	if l.copied == nil {
		l.copied = make(chan struct{})
		go runCopier(l.pipe, l.file, l.writer, !over, l.copied)
	}
	if over {
		<-l.copied
		return
	}
	for limit := time.Now().Add(200 * time.Millisecond); poll()&unix.POLLIN != 0 && time.Now().Before(limit); {
		time.Sleep(2 * time.Millisecond)
	}
}

// flush reports whether all so far is written in time.
func (l *taskLog) flush(patience time.Duration) bool {
	var copier *logfile.Copy
	return l == nil || l.try(patience, func() error {
		copier = l.copy
		return nil
	}) && copier.CatchUp(patience)
}

// close waits for the file of --log, which may be slow, but not for a home that hangs.
func (l *taskLog) close() {
	if l == nil {
		return
	}
	var copier *logfile.Copy
	if l.try(homePatience, func() error {
		copier, l.copy = l.copy, nil
		l.writer.Close()
		l.file, l.writer = nil, nil
		return nil
	}) {
		copier.Finish()
	}
}

// cutNote is for the end of a job's notice, if its logs are not whole.
func (k *keeper) cutNote() string {
	h, isSweep, note := k.home, k.sweep != nil, ""
	answered := h.marks.try(homePatience, func() error {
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
