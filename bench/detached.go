package main

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"gpurun/internal/data/state"
)

// detachedWaiters is the shell loop by which many people run a sweep.
func (b *bench) detachedWaiters() error {
	const few = 100
	var base float64
	for _, waiting := range []int{b.scaled(few), b.scaled(b.crowd)} {
		if err := roomFor(waiting); err != nil {
			return err
		}
		t, err := b.newGpurun(fastDriver, 1)
		if err != nil {
			return err
		}
		if _, err := b.newQueues(0, t); err != nil {
			return err
		}
		for i := range waiting {
			if err := t.call("-d", "/bin/true", "train.py", "--seed", strconv.Itoa(i)); err != nil {
				return err
			}
		}
		if err := t.awaitJobs(1 + waiting); err != nil {
			return err
		}
		// Long enough for every waiter to wake.
		cpu, err := b.restingCPU([]*tool{t}, min(time.Duration(waiting)*200*time.Millisecond, 2*time.Minute))
		if err != nil {
			return err
		}
		all := t.processes()
		memory, err := memoryMiB("Pss", all)
		if err != nil {
			return err
		}
		label, each, threadCount := fmt.Sprintf("%d detached waiters: ", waiting), memory/float64(waiting), 0
		for _, pid := range all {
			threadCount += len(threads(pid))
		}
		if base == 0 {
			b.print(line{label: label + "PSS each", unit: "MiB", figures: []float64{each}})
			base = each
		} else {
			b.print(line{
				label: label + "PSS each", unit: "MiB", figures: []float64{each},
				against: fmt.Sprint(b.scaled(few)), base: base,
			})
			b.print(line{label: label + "threads each", figures: []float64{float64(threadCount) / float64(waiting)}})
			b.print(line{label: label + "CPU per 10 s", unit: "ms", figures: cpu})
		}
		b.clear()
	}
	return nil
}

// manyCores has Go's runtime start as it would on such a machine.
func (b *bench) manyCores() error {
	waiting := b.scaled(100)
	var each []float64
	for _, cores := range []string{"64", "2"} {
		t, err := b.newGpurun(fastDriver, 1)
		if err != nil {
			return err
		}
		t.env = append(t.env, "GOMAXPROCS="+cores)
		_, err = b.newQueues(0, t)
		for i := 0; i < waiting && err == nil; i++ {
			err = t.call("-d", "/bin/true")
		}
		if err != nil {
			return err
		}
		memory, err := memoryMiB("Pss", t.processes())
		if err != nil {
			return err
		}
		each = append(each, memory/float64(waiting))
		b.clear()
	}
	b.print(line{
		label: "a detached waiter on 64 cores: PSS", unit: "MiB", figures: each[:1], against: "2 cores", base: each[1],
		target: 1.05,
	})
	return nil
}

// wideMachine has 64 GPUs, all taken.
func (b *bench) wideMachine() error {
	const gpus, waiting = 64, 16
	half := strconv.Itoa(gpus / 2)
	fill := func(flags ...string) (*tool, error) {
		t, err := b.newGpurun(fastDriver, gpus)
		for i := 0; i < gpus && err == nil; i++ {
			err = t.call(append(flags, "-d", "-t", fmt.Sprintf("%dm", 60+i), "sleep", "3600")...)
		}
		if err != nil {
			return nil, err
		}
		return t, await("the GPUs to be taken", func() (bool, error) {
			s, err := t.state()
			return err == nil && !slices.ContainsFunc(s.Jobs, func(j *state.Job) bool {
				return j.Task == nil || j.Task.PID == 0
			}), err
		})
	}
	t, err := fill()
	for i := 0; i < waiting && err == nil; i++ {
		err = t.call("-d", "-n", half, "-t", "1h", "/bin/true")
	}
	if err != nil {
		return err
	}
	took, err := medians(b.scaled(10), restBetweenHandOffs, []*tool{t}, func(t *tool) (time.Duration, error) {
		return t.cpu("--status")
	})
	if err != nil {
		return err
	}
	b.print(line{label: "64 GPUs: --status, 16 wait for half: CPU", unit: "ms", figures: took, target: 100})
	b.clear()
	t, err = fill("--preemptible")
	if err != nil {
		return err
	}
	used, err := t.cpu("-n", half, "/bin/true")
	if err == nil {
		b.print(line{
			label: "64 GPUs: a job that evicts half: CPU", unit: "ms", figures: []float64{milliseconds(used)}, target: 200,
		})
	}
	return err
}
