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
	l, rounds := line{label: "run /bin/true", unit: "ms", against: "flock", target: 2.5}, 300
	if kind == slowDriver {
		l.label, l.target, rounds = "slow driver: run /bin/true", 0, 40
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

func (b *bench) handOff(waiting int, target float64) error {
	tools, err := b.newRivals(declared)
	if err != nil {
		return err
	}
	queues, err := b.newQueues(waiting, tools...)
	if err != nil {
		return err
	}
	return b.printHandOffs(fmt.Sprintf("hand-off, %d queued", waiting), queues, 100, 0, target)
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
	if err := b.printHandOffs("slow driver: hand-off, 30 queued, 0.5 s tasks", queues, 30, 5*slowInit, 2); err != nil {
		return err
	}
	return b.printHandOffs("slow driver: hand-off, 30 queued, short tasks", queues, 40, 0, 2)
}

func (b *bench) printHandOffs(label string, queues []*queue, rounds int, length time.Duration, target float64) error {
	gaps, err := medians(b.scaled(rounds), restBetweenHandOffs, queues, func(q *queue) (time.Duration, error) { return q.handOff(length) })
	if err == nil {
		b.print(line{label: label, unit: "ms", figures: gaps, against: "tsp", base: gaps[spooler], target: target})
	}
	return err
}
