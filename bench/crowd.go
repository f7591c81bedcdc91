package main

import (
	"fmt"
	"math"
	"strings"
	"time"

	"gpurun/internal/test/confine"
)

// roomFor refuses a crowd that could take the machine down. A waiter was measured
// at 7.6 threads and 2.7 MiB, the kernel's share included.
func roomFor(waiters int) error {
	const threads, mib = 10, 4
	if err := confine.Room(int64(waiters)*threads, int64(waiters)*mib); err != nil {
		return fmt.Errorf("no room for %d waiters: %w; use -quick or a smaller -crowd, or raise the limit", waiters, err)
	}
	return nil
}

// waiters charges the running job's wrapper, and any server, to those that wait.
func (b *bench) waiters() error {
	const waiting = 100
	tools, err := b.newRivals(declared)
	if err != nil {
		return err
	}
	if _, err := b.newQueues(waiting, tools...); err != nil {
		return err
	}
	cpu, err := b.restingCPU(tools, 10*time.Second)
	if err != nil {
		return err
	}
	b.print(line{label: "100 waiters: CPU per 10 s", unit: "ms", figures: cpu, target: 30})
	var each []float64
	for _, t := range tools {
		total, err := memoryMiB("Pss", t.processes())
		if err != nil {
			return err
		}
		each = append(each, total/waiting)
	}
	b.print(line{label: "100 waiters: PSS each", unit: "MiB", figures: each})
	return nil
}

// scaling has task-spooler at the smaller size only: each of its jobs holds a
// connection, and it accepts a little under 1,000.
func (b *bench) scaling() error {
	const growth = 10
	size := b.scaled(100)
	small, err := b.newGpurun(declared, 1)
	if err != nil {
		return err
	}
	large, err := b.newGpurun(declared, 1)
	if err != nil {
		return err
	}
	rival, err := b.newSpooler(1)
	if err != nil {
		return err
	}
	if _, err := b.newQueues(size-1, small, rival); err != nil {
		return err
	}
	if _, err := b.newQueues(growth*size-1, large); err != nil {
		return err
	}
	// Each submission is taken back, so that the queues keep their lengths.
	submit := func(t *tool, flag, takeBack string, jobs int) trial {
		return func() (time.Duration, error) {
			began := time.Now()
			id, err := t.output(flag, "/bin/true")
			took := time.Since(began)
			if err != nil {
				return 0, err
			}
			// With -n task-spooler prints no id, and takes back the last job.
			if err := t.call(append([]string{takeBack}, strings.Fields(string(id))...)...); err != nil {
				return 0, err
			}
			return took, t.awaitJobs(jobs)
		}
	}
	list := func(t *tool, flag string) trial {
		return func() (time.Duration, error) { return t.timed(flag) }
	}
	for _, action := range []struct {
		name   string
		trials []trial
	}{
		{"--status", []trial{list(small, "--status"), list(large, "--status"), list(rival, "-l")}},
		{"a detached submission", []trial{
			submit(small, "-d", "--cancel", size), submit(large, "-d", "--cancel", growth*size),
			submit(rival, "-n", "-r", size),
		}},
	} {
		took, err := medians(b.scaled(40), restBetweenHandOffs, action.trials, trial.measure)
		if err != nil {
			return err
		}
		b.print(line{
			label: fmt.Sprintf("%s, %d jobs", action.name, size), unit: "ms", figures: []float64{took[0], math.NaN(), took[2]},
		})
		b.print(line{
			label: fmt.Sprintf("%s, %d jobs", action.name, growth*size), unit: "ms", figures: took[1:2],
			against: fmt.Sprintf("%d jobs", size), base: took[0], target: growth,
		})
	}
	return nil
}
