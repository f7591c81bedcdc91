package main

import (
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"time"
)

func (b *bench) sweep() error {
	const gpus = 8
	runs := b.scaled(1000)
	gpurun, err := b.newGpurun(fastDriver, gpus)
	if err != nil {
		return err
	}
	rival, err := b.newSpooler(gpus)
	if err != nil {
		return err
	}
	took, err := medians(b.scaled(5), 100*time.Millisecond, []trial{
		func() (time.Duration, error) { return gpurun.timed(each(runs, "/bin/true")...) },
		func() (time.Duration, error) { return spool(rival, runs) },
	}, trial.measure)
	if err != nil {
		return err
	}
	b.print(line{
		label: fmt.Sprintf("a sweep of %d runs on %d GPUs", runs, gpus), unit: "ms",
		figures: []float64{took[0], math.NaN(), took[1]}, against: "tsp", base: took[1], target: 0.9,
	})
	return nil
}

// each gives gpurun's arguments for a sweep.
func each(runs int, command ...string) []string {
	return slices.Concat([]string{"--each", fmt.Sprintf("i=1..%d", runs)}, command, []string{"{i}"})
}

// spool times task-spooler from the first submission until the last job has
// ended. The few that may outlast that one are not held against it.
func spool(t *tool, runs int) (time.Duration, error) {
	began := time.Now()
	for range runs {
		if err := t.call("-n", "/bin/true"); err != nil {
			return 0, err
		}
	}
	if err := t.call("-w"); err != nil {
		return 0, err
	}
	took := time.Since(began)
	if err := t.awaitJobs(0); err != nil {
		return 0, err
	}
	reapEnded()
	return took, t.call("-C")
}

func (b *bench) bigSweep() error {
	runs, rounds := b.scaled(100_000), b.scaled(100)
	if err := b.waitingSweeps(runs); err != nil {
		return err
	}
	var trials []trial
	for _, size := range []int{runs, rounds + 30} {
		t, err := b.newGpurun(declared, 1)
		if err != nil {
			return err
		}
		q, err := b.newQueue(t)
		if err != nil {
			return err
		}
		if _, err := q.start(each(size, q.task...)...); err != nil {
			return err
		}
		if _, err := q.awaitStart(); err != nil {
			return err
		}
		trials = append(trials, func() (time.Duration, error) { return q.advance(0) })
	}
	t, err := b.newGpurun(declared, 1)
	if err != nil {
		return err
	}
	plain, err := b.newQueues(30, t)
	if err != nil {
		return err
	}
	trials = append(trials, func() (time.Duration, error) { return plain[0].handOff(0) })
	gaps, err := medians(rounds, restBetweenHandOffs, trials, trial.measure)
	if err != nil {
		return err
	}
	label := fmt.Sprintf("hand-off in a sweep of %d", runs)
	b.print(line{label: label, unit: "ms", figures: gaps[:1], against: "30 queued", base: gaps[2]})
	b.print(line{label: label, unit: "ms", figures: gaps[:1], against: fmt.Sprintf("one of %d", rounds+30), base: gaps[1]})
	return nil
}

// waitingSweeps measures both kinds of sweep behind a running job.
func (b *bench) waitingSweeps(runs int) error {
	t, err := b.newGpurun(declared, 1)
	if err != nil {
		return err
	}
	if _, err := b.newQueues(0, t); err != nil {
		return err
	}
	var lines strings.Builder
	for i := range runs {
		fmt.Fprintf(&lines, "/bin/true train.py --config configs/base.yaml --seed %d\n", i)
	}
	if err := os.WriteFile(t.path("runs"), []byte(lines.String()), 0o600); err != nil {
		return err
	}
	for i, args := range [][]string{each(runs, "/bin/true"), {"--sweep", t.path("runs")}} {
		pid, err := t.start(args...)
		if err != nil {
			return err
		}
		if err := t.awaitJobs(2 + i); err != nil {
			return err
		}
		if err := awaitAsleep(pid); err != nil {
			return t.failure(err)
		}
		time.Sleep(settling)
		resident, err := memoryMiB("Rss", tree(pid))
		if err != nil {
			return err
		}
		b.print(line{
			label: fmt.Sprintf("a waiting %s of %d runs: RSS", args[0], runs), unit: "MiB",
			figures: []float64{resident}, target: 30,
		})
	}
	return nil
}

// autoMemory has tasks that only sleep, so they do not slow each other down as real ones on a card do.
func (b *bench) autoMemory() error {
	const task = `echo "process $CUDA_VISIBLE_DEVICES $$ 8192" >>"$FAKE_GPUS"; exec sleep 5 # {i}`
	runs := b.scaled(40)
	var took []float64
	for _, flags := range [][]string{{"-m", "auto"}, nil} {
		t, err := b.newGpurun(slowDriver, 2)
		if err != nil {
			return err
		}
		d, err := t.timed(append(flags, "--each", fmt.Sprintf("i=1..%d", runs), "-c", task)...)
		if err != nil {
			return err
		}
		took = append(took, d.Seconds())
	}
	b.print(line{
		label: fmt.Sprintf("-m auto: %d runs of 8G on two 80G cards", runs), unit: "s",
		figures: took[:1], against: "whole cards", base: took[1], target: 0.33,
	})
	return nil
}
