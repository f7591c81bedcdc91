package record

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"hash/adler32"
	"hash/fnv"
	"io"
	"iter"
	"strings"
	"sync"
	"syscall"
	"time"

	"gpurun/internal/data/state"
	"gpurun/internal/job"
	"gpurun/internal/sys/proc"
)

// A slot has a part for the keeper and a part for the supervisor, so neither
// writes over the other. A part is a checksum, numbers as varints, and text. One
// that is all zeros has never been written. No slot crosses a disk's sector.
const (
	lifeSize = 176
	taskSize = 80
	slotSize = lifeSize + taskSize
)

func offsetOf(run int64) int64 { return (1 + run) * slotSize }

// Slot is what is on record of a job or a run.
type Slot struct {
	Life
	Task Task
}

// Life is the keeper's part.
type Life struct {
	job.Standing
	InHistory bool
	At        state.Time // when it joined the queue, which its processes carry in their tag
	Written   time.Time
	Boot      int64 // in which it was, or 0
	PeakMiB   int64
	GPUs      []string // by name
}

// TaskStage is how far a task has got.
type TaskStage int

// The stages.
const (
	NoTask TaskStage = iota
	Running
	Exited // its command has, with Result, but it may have left processes
	Gone   // all its processes are, and Result is the task's
)

// Task is the supervisor's part.
type Task struct {
	Attempt int
	Stage   TaskStage

	Boot      int64 // see ThisBoot
	Namespace int64 // of the pids
	PID       int
	PIDStart  int64
	Session   int

	Signalled bool // some process has had the stop signal

	Code    int
	Signal  syscall.Signal
	Stopped bool // it was asked to stop before it exited
	Left    bool // what its command left running had to be stopped
	Unseen  bool // Code is not known
	Unsaved bool // a program had no way to save
	Ended   time.Time
}

// ThisBoot stands for the kernel's boot id.
var ThisBoot = sync.OnceValue(func() int64 {
	hash := fnv.New64a()
	hash.Write([]byte(proc.BootID()))
	return int64(hash.Sum64() >> 1)
})

// A codec reads or writes a part's fields, so that each is listed once.
type codec struct {
	writing bool
	data    []byte
}

func number[T ~int | ~int64](c *codec, p *T) {
	if c.writing {
		c.data = binary.AppendVarint(c.data, int64(*p))
		return
	}
	value, size := binary.Varint(c.data)
	*p, c.data = T(value), c.data[max(size, 0):]
}

func (c *codec) flags(all ...*bool) {
	var bits int
	for i, p := range all {
		if *p {
			bits |= 1 << i
		}
	}
	number(c, &bits)
	for i, p := range all {
		*p = bits>>i&1 == 1
	}
}

func (c *codec) time(p *time.Time) {
	var milliseconds int64
	if !p.IsZero() {
		milliseconds = p.UnixMilli()
	}
	number(c, &milliseconds)
	if milliseconds != 0 {
		*p = time.UnixMilli(milliseconds)
	}
}

func (l *Life) lifeFields(c *codec) {
	o := &l.Outcome
	c.flags(&l.InHistory, &l.Asked, &l.Expired, &l.Yielded, &o.HungUp, &o.Unseen)
	number(c, &l.Stage)
	number(c, &o.Cause)
	number(c, &o.Code)
	number(c, &l.Pauses)
	number(c, &l.Memory)
	number(c, &l.Attempts)
	number(c, &l.Retried)
	number(c, &l.Limit)
	number(c, &l.Ran)
	number(c, &l.Counted)
	number(c, &l.At)
	number(c, &l.PeakMiB)
	c.time(&l.Began)
	c.time(&l.Written)
	number(c, &l.Boot)
}

func (t *Task) taskFields(c *codec) {
	c.flags(&t.Stopped, &t.Left, &t.Unseen, &t.Signalled, &t.Unsaved)
	number(c, &t.Attempt)
	number(c, &t.Stage)
	number(c, &t.Boot)
	number(c, &t.Namespace)
	number(c, &t.PID)
	number(c, &t.PIDStart)
	number(c, &t.Session)
	number(c, &t.Code)
	number(c, &t.Signal)
	c.time(&t.Ended)
}

// encode cuts the text short if it must. That is only for people.
func (l Life) encode(part []byte) {
	c := codec{writing: true}
	l.lifeFields(&c)
	seal(part[:lifeSize], append(c.data, l.Outcome.Class+"\n"+strings.Join(l.GPUs, ",")+"\n"+l.Outcome.Reason...))
}

func seal(part, content []byte) {
	copy(part[4:], content)
	binary.LittleEndian.PutUint32(part, adler32.Checksum(part[4:]))
}

func blank(part []byte) bool { return bytes.Count(part, []byte{0}) == len(part) }

func sound(part []byte) bool {
	return binary.LittleEndian.Uint32(part) == adler32.Checksum(part[4:]) || blank(part)
}

func decode(data []byte) (s Slot) {
	life, task := data[:lifeSize], data[lifeSize:]
	if !sound(life) || !sound(task) {
		return damaged()
	}
	c := codec{data: life[4:]}
	s.lifeFields(&c)
	class, text, _ := strings.Cut(strings.TrimRight(string(c.data), "\x00"), "\n")
	gpus, reason, _ := strings.Cut(text, "\n")
	s.Outcome.Class, s.Outcome.Reason = class, strings.ToValidUTF8(reason, "")
	if gpus != "" {
		s.GPUs = strings.Split(gpus, ",")
	}
	s.Task.taskFields(&codec{data: task[4:]})
	if s.Task.Attempt != s.Attempts {
		s.Task = Task{} // an earlier attempt's
	}
	return s
}

// Slot reads the job's slot, or a run's.
func (r *Record) Slot(run int64) Slot {
	data := make([]byte, slotSize)
	if _, err := r.file.ReadAt(data, offsetOf(run)); err != nil || run > r.LastRun {
		return damaged()
	}
	return decode(data)
}

// damaged stands for a slot that cannot be read. Its job must not start unasked.
func damaged() (s Slot) {
	s.Stage, s.Outcome, s.Written = job.Over, job.Outcome{Cause: job.Lost, Reason: ErrDamaged.Error()}, time.Now()
	return s
}

// Runs gives the slot of each run that has ever been written.
func (r *Record) Runs() iter.Seq2[int64, Slot] {
	return func(yield func(int64, Slot) bool) {
		in, data := bufio.NewReaderSize(io.NewSectionReader(r.file, offsetOf(1), r.LastRun*slotSize),
			64<<10), make([]byte, slotSize)
		for run := int64(1); run <= r.LastRun; run++ {
			_, readErr := io.ReadFull(in, data)
			if readErr == nil && blank(data) {
				continue
			}
			s := decode(data)
			if readErr != nil {
				s = damaged()
			}
			if !yield(run, s) {
				return
			}
		}
	}
}

// WriteLife is for the holder of the slot's lock.
func (r *Record) WriteLife(run int64, l Life) error {
	part := make([]byte, lifeSize)
	l.encode(part)
	_, err := r.file.WriteAt(part, offsetOf(run))
	return err
}

// WriteTask is for the supervisor of the slot's task.
func (r *Record) WriteTask(run int64, t Task) error {
	c, part := codec{writing: true}, make([]byte, taskSize)
	t.taskFields(&c)
	seal(part, c.data)
	_, err := r.file.WriteAt(part, offsetOf(run)+lifeSize)
	return err
}

func (r *Record) copySlot(from *Record, run int64) error {
	_, err := io.Copy(io.NewOffsetWriter(r.file, offsetOf(run)), io.NewSectionReader(from.file, offsetOf(run), slotSize))
	return err
}
