package node

import (
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/job"
	"gpurun/internal/text/display"
	"gpurun/internal/user/logfile"
)

// A taskLog takes a batch job's output and gpurun's own lines to its log, in order.
// The task writes to a pipe, since with the file itself its `> /dev/stderr` would empty the log.
type taskLog struct {
	input  *os.File // the task's end of the pipe
	output *os.File
	steps  chan func() // nil is the last
	closed chan struct{}
	writer *logfile.Writer
	copy   *logfile.Copy
}

func openLog(path, copyTo string) (*taskLog, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_APPEND|os.O_CREATE|unix.O_NOFOLLOW, 0o600)
	if err != nil {
		return nil, err
	}
	l := &taskLog{steps: make(chan func(), 64), closed: make(chan struct{}), writer: logfile.New(file)}
	l.output, l.input, err = os.Pipe()
	if err != nil {
		return nil, err
	}
	if copyTo != "" {
		l.copy = logfile.StartCopy(path, copyTo, func(trouble string) {
			l.writer.Say(fmt.Appendf(nil, "%swarning: --log: %s\n", job.Prefix, display.Text(trouble)))
		})
	}
	go l.relay()
	return l, nil
}

// Write takes one of gpurun's lines. It does not wait for the disk.
func (l *taskLog) Write(line []byte) (int, error) {
	line = slices.Clone(line)
	l.send(func() { l.writer.Say(line) })
	return len(line), nil
}

// flush has the lines so far come before any further output, unless the disk is very slow.
func (l *taskLog) flush() {
	if l == nil {
		return
	}
	written := make(chan struct{})
	l.send(func() { close(written) })
	select {
	case <-written:
	case <-time.After(2 * time.Second):
	}
}

func (l *taskLog) send(step func()) {
	l.steps <- step
	_ = l.output.SetReadDeadline(time.Now()) // to wake relay; a pipe always takes one
}

func (l *taskLog) relay() {
	defer close(l.closed)
	for {
		l.writer.Drain(l.output)
		_ = l.output.SetReadDeadline(time.Time{})
		// All that the task wrote before these lines is in the pipe by now.
		due := len(l.steps)
		l.catchUp()
		for range due {
			step := <-l.steps
			if step == nil {
				return
			}
			step()
		}
	}
}

// catchUp reads past a deadline that a further line may have set meanwhile.
func (l *taskLog) catchUp() {
	raw, _ := l.output.SyscallConn() // fails only for a nil file
	_ = raw.Control(func(fd uintptr) {
		waiting, _ := unix.IoctlGetInt(int(fd), unix.TIOCINQ)
		data := make([]byte, waiting)
		n, _ := unix.Read(int(fd), data)
		_, _ = l.writer.Write(data[:max(n, 0)]) // it never fails
	})
}

// close does not wait for the end of the pipe, which a server that was spared may hold.
func (l *taskLog) close() {
	if l == nil {
		return
	}
	l.send(nil)
	<-l.closed
	l.copy.Finish()
	l.writer.Close()
}
