package crashes

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/job"
	"gpurun/internal/pool/record"
	"gpurun/internal/sys/proc"
)

// The programs of a job.
const (
	keeperName     = "gpurun-keeper"
	supervisorName = "job-supervisor"
)

// slotSize is the record's. A slot begins with the keeper's part.
const slotSize = 256

// A write is known by what it says, since its place among the others depends on timing.
type write struct {
	writer  string
	run     int64
	attempt int
	says    string
	repeat  int // how often the same has been written before
}

func (w write) String() string {
	return fmt.Sprintf("%s writes %s of run %d attempt %d%s", w.writer, w.says, w.run, w.attempt,
		strings.Repeat(" again", w.repeat))
}

// describe tries the write on a copy of the record.
func describe(c call, data []byte) (write, error) {
	content, err := os.ReadFile(c.file())
	if err != nil {
		return write{}, err
	}
	copy(content[c.offset:], data)
	r, err := parse(content)
	if err != nil {
		return write{}, err
	}
	defer r.Close()
	run := c.offset/slotSize - 1
	slot := r.Slot(run)
	if c.offset%slotSize != 0 {
		says := []string{"no task", "running", "exited", "gone"}[slot.Task.Stage]
		if slot.Task.Stage == record.Running && slot.Task.Stopped {
			says = "stopping"
		}
		return write{writer: supervisor, run: run, attempt: slot.Attempts, says: says}, nil
	}
	says := []string{"queued", "started", "cut off", "over"}[slot.Stage]
	if slot.Stage != job.Over && slot.Outcome.Cause.Final() {
		says = "cancelled"
	}
	return write{writer: keeper, run: run, attempt: slot.Attempts, says: says}, nil
}

func parse(content []byte) (*record.Record, error) {
	fd, err := unix.MemfdCreate("copy", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), "copy")
	_, _ = file.Write(content) // or it cannot be read
	return record.Read(file)
}

// see is shown each pwrite64 of job 1's processes, while its caller stands still.
func (t *trial) see(c call) (written bool) {
	if !strings.HasSuffix(c.file(), ".record") {
		return false
	}
	<-t.ready
	t.mu.Lock()
	defer t.mu.Unlock()
	t.lastWrite = time.Now()
	if t.struck {
		return false
	}
	data, err := c.data()
	w, describeErr := describe(c, data)
	if err := errors.Join(err, describeErr); err != nil {
		t.Errorf("cannot read a write: %v", err)
		return false
	}
	for slices.Contains(t.writes, w) {
		w.repeat++
	}
	t.writes = append(t.writes, w)
	if w != t.crash.write {
		return false
	}
	if err := t.strike(c, data); err != nil {
		t.Errorf("cannot kill: %v", err)
	}
	return t.crash.after
}

func (t *trial) strike(c call, data []byte) error {
	file, err := os.OpenFile(c.file(), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	if t.crash.after {
		_, err = file.WriteAt(data, c.offset)
	}
	victims, findErr := t.victims(c)
	r, readErr := record.Read(file)
	if err := errors.Join(err, findErr, readErr); err != nil {
		return err
	}
	defer r.Close()
	if len(victims) > 0 { // or the trial goes on as if nothing had happened, and needs its room
		t.disk.Fill()
	}
	for _, p := range victims {
		_ = p.Signal(unix.SIGKILL) // an idle supervisor may have just gone
	}
	for _, p := range victims {
		proc.AwaitDeath(p)
	}
	t.struck, t.lastWrite = len(victims) > 0, time.Now()
	for run := range t.codes {
		t.unknowable[run] = t.struck && t.hides(run, r.Slot(run))
	}
	return nil
}

func (t *trial) victims(c call) ([]proc.Process, error) {
	parent, err := c.caller()
	if err == nil && runs(parent, supervisorName) {
		parent, err = proc.Read(parent.Parent)
	}
	if err != nil || !runs(parent, keeperName) {
		return nil, errors.Join(err, fmt.Errorf("%s is no keeper", parent.Name))
	}
	supervisors := slices.DeleteFunc(proc.Children(parent.PID), func(p proc.Process) bool { return !runs(p, supervisorName) })
	switch t.crash.victim {
	case keeper:
		return []proc.Process{parent}, nil
	case supervisor:
		return supervisors, nil
	}
	return append(supervisors, parent), nil
}

func runs(p proc.Process, program string) bool { return slices.Index(proc.Args(p.PID), program) == 0 }

// hides reports whether the crash has left nobody who could know how an attempt ends. That
// takes the death of both, between the supervisor's first write and its last.
func (t *trial) hides(run int64, slot record.Slot) bool {
	w := t.crash.write
	keeperHadHeard := w.run == run && (w.says == "over" || w.says == "queued")
	underWay := slot.Stage == job.Started && slot.Task.Stage != record.NoTask && slot.Task.Stage != record.Gone
	return t.crash.victim == both && underWay && !keeperHadHeard
}
