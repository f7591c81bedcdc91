package main

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

const taskName = "bench-task"

// A queue is a tool with one slot, which a task holds until it is told to end.
type queue struct {
	*tool
	task          []string
	started, gate *os.File
	wrappers      map[int]bool // the pids of the jobs, waiting or running
	since         time.Time    // when the running task started
}

func (b *bench) newQueue(t *tool) (q *queue, err error) {
	q = &queue{tool: t, task: []string{b.task, t.dir}, wrappers: map[int]bool{}}
	if err := errors.Join(unix.Mkfifo(t.path("started"), 0o600), unix.Mkfifo(t.path("gate"), 0o600),
		os.WriteFile(t.path("ended"), make([]byte, 8), 0o600)); err != nil {
		return nil, err
	}
	q.started, err = b.open(t.path("started"), os.O_RDWR)
	if err != nil {
		return nil, err
	}
	q.gate, err = b.open(t.path("gate"), os.O_RDWR)
	return q, err
}

// newQueues gives each tool a running task, and this many that wait.
func (b *bench) newQueues(waiting int, tools ...*tool) ([]*queue, error) {
	var queues []*queue
	for _, t := range tools {
		if err := roomFor(waiting); err != nil {
			return nil, err
		}
		q, err := b.newQueue(t)
		if err != nil {
			return nil, err
		}
		if err := q.submit(1); err != nil {
			return nil, err
		}
		if _, err := q.awaitStart(); err != nil {
			return nil, err
		}
		if err := q.submit(waiting); err != nil {
			return nil, err
		}
		queues = append(queues, q)
	}
	return queues, nil
}

// submit adds jobs, and returns once they are in line.
func (q *queue) submit(count int) error {
	for range count {
		pid, err := q.start(q.wrap(q.task...)...)
		if err != nil {
			return err
		}
		q.wrappers[pid] = true
		if err := awaitAsleep(pid); err != nil {
			return q.failure(err)
		}
	}
	return q.awaitJobs(len(q.wrappers))
}

// awaitStart returns the gap that the next task reports.
func (q *queue) awaitStart() (gap time.Duration, err error) {
	if err := q.started.SetReadDeadline(time.Now().Add(patience)); err != nil {
		return 0, err
	}
	if err := binary.Read(q.started, binary.NativeEndian, &gap); err != nil {
		return 0, q.failure(fmt.Errorf("no task started: %w", err))
	}
	q.since = time.Now()
	return gap, nil
}

// advance ends the running task once it has lasted so long, and returns the gap to the next.
func (q *queue) advance(length time.Duration) (time.Duration, error) {
	time.Sleep(length - time.Since(q.since))
	if _, err := q.gate.Write([]byte{0}); err != nil {
		return 0, err
	}
	gap, err := q.awaitStart()
	if err == nil && gap > patience {
		err = q.failure(errors.New("two tasks ran at once"))
	}
	return gap, err
}

// handOff is advance, with a new job to keep the queue at its length.
func (q *queue) handOff(length time.Duration) (time.Duration, error) {
	gap, err := q.advance(length)
	if err != nil {
		return 0, err
	}
	if err := await(q.name()+" to exit after its task", q.reapWrapper); err != nil {
		return 0, err
	}
	return gap, q.submit(1)
}

func (q *queue) reapWrapper() (bool, error) {
	var status unix.WaitStatus
	pid, err := unix.Wait4(-1, &status, unix.WNOHANG, nil)
	if err != nil || !q.wrappers[pid] {
		return false, err
	}
	delete(q.wrappers, pid)
	return true, q.check(status)
}
