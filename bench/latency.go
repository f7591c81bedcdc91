package main

import (
	"fmt"
	"time"
)

const (
	restBetweenRuns     = 3 * time.Millisecond
	restBetweenHandOffs = 15 * time.Millisecond
)

func (b *bench) run(kind pool) error {
	l, rounds := line{label: "run /bin/true", unit: "ms", against: "flock"}, 300
	if kind == slowDriver {
		l.label, rounds = "slow driver: run /bin/true", 40
	}
	tools, err := b.newRivals(kind)
	if err != nil {
		return err
	}
	l.figures, err = medians(b.scaled(rounds), restBetweenRuns, tools, func(t *tool) (time.Duration, error) {
		return t.timed(t.wrap("/bin/true")...)
	})
	if err != nil {
		return err
	}
	l.base = l.figures[flock]
	b.print(l)
	return nil
}

func (b *bench) handOff(waiting int) error {
	tools, err := b.newRivals(declared)
	if err != nil {
		return err
	}
	queues, err := b.newQueues(waiting, tools...)
	if err != nil {
		return err
	}
	return b.printHandOffs(fmt.Sprintf("hand-off, %d queued", waiting), queues, 100, 0)
}

// handOffWithDriver has two lines: a task that is shorter than Init gives the
// next job less time to get ready.
func (b *bench) handOffWithDriver() error {
	tools, err := b.newRivals(slowDriver)
	if err != nil {
		return err
	}
	queues, err := b.newQueues(30, tools...)
	if err != nil {
		return err
	}
	if err := b.printHandOffs("slow driver: hand-off, 30 queued, 0.5 s tasks", queues, 30, 5*slowInit); err != nil {
		return err
	}
	return b.printHandOffs("slow driver: hand-off, 30 queued, short tasks", queues, 40, 0)
}

func (b *bench) printHandOffs(label string, queues []*queue, rounds int, length time.Duration) error {
	gaps, err := medians(b.scaled(rounds), restBetweenHandOffs, queues, func(q *queue) (time.Duration, error) {
		return q.handOff(length)
	})
	if err == nil {
		b.print(line{label: label, unit: "ms", figures: gaps, against: "tsp", base: gaps[spooler]})
	}
	return err
}

// waitForEnd counts from when the task is told to end, so its own exit is in the figure.
func (b *bench) waitForEnd() error {
	t, err := b.newGpurun(fastDriver, 1)
	if err != nil {
		return err
	}
	q, err := b.newQueue(t)
	if err != nil {
		return err
	}
	var slowest time.Duration
	took, err := medians(b.scaled(40), restBetweenHandOffs, []*queue{q}, func(q *queue) (time.Duration, error) {
		took, err := q.waitForEnd()
		slowest = max(slowest, took)
		return took, err
	})
	if err == nil {
		b.print(line{label: "--wait, after the job's end", unit: "ms", figures: took, target: 10})
		b.print(line{label: "--wait, after the job's end: the slowest", unit: "ms", figures: []float64{milliseconds(slowest)}})
	}
	return err
}

func (q *queue) waitForEnd() (time.Duration, error) {
	if err := q.call(append([]string{"-d"}, q.task...)...); err != nil {
		return 0, err
	}
	if _, err := q.awaitStart(); err != nil {
		return 0, err
	}
	waiter, err := q.start("--wait")
	if err != nil {
		return 0, err
	}
	time.Sleep(200 * time.Millisecond) // as for any real job, all are asleep by its end
	began := time.Now()
	if _, err := q.gate.Write([]byte{0}); err != nil {
		return 0, err
	}
	err = q.finish(waiter)
	return time.Since(began), err
}
