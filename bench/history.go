package main

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"gpurun/internal/data/history"
	"gpurun/internal/sys/shareddir"
)

// withHistory is a gpurun whose user has run 100,000 named jobs, which take 34 MB.
// Their lines are as the last release wrote them, so they are masked again as they are read.
func (b *bench) withHistory() (*tool, error) { return b.withJobs(false) }

func (b *bench) withJobs(masked bool) (*tool, error) {
	t, err := b.newGpurun(fastDriver, 1)
	if err != nil {
		return nil, err
	}
	err = t.addHistory(b.scaled(100_000), func(i int, r *history.Line) {
		r.ID, r.Name, r.Masked = int64(1+i), fmt.Sprint("old-", i), masked
	})
	if err == nil {
		err = os.Remove(t.path("pool/state.json")) // so that ids go on from the history's
	}
	if err == nil {
		err = t.call("/bin/true")
	}
	return t, err
}

// addHistory appends the lines of jobs that have succeeded, one a second up to now.
func (t *tool) addHistory(lines int, complete func(i int, r *history.Line)) error {
	dir, err := shareddir.Open(t.path("pool"))
	if err != nil {
		return err
	}
	defer dir.Close()
	for i := 0; i < lines && err == nil; i++ {
		ended := time.Now().Add(time.Duration(i-lines) * time.Second).Truncate(time.Millisecond)
		r := history.Line{
			UID: os.Geteuid(), State: history.Succeeded, ExitCode: new(0), Num: 1, GPUs: []string{"0"}, PID: 4000 + i,
			Command: []string{"python", "train.py", "--seed", strconv.Itoa(i)}, Dir: "/data/project",
			Submitted: ended.Add(-time.Minute), Started: ended.Add(-time.Second), Ended: ended, Ran: time.Second,
		}
		complete(i, &r)
		err = history.Append(dir, r)
	}
	return err
}

// report runs the tool with its output thrown away.
func (t *tool) report(args ...string) (time.Duration, error) {
	began := time.Now()
	pid, err := t.spawn(args, [3]*os.File{t.null, t.null, t.log}, false)
	if err == nil {
		err = t.finish(pid)
	}
	return time.Since(began), err
}

func (t *tool) reporting(args ...string) trial {
	return func() (time.Duration, error) { return t.report(args...) }
}

// printPeak measures the memory of a report.
func (b *bench) printPeak(t *tool, about string, args ...string) error {
	if _, err := t.report(args...); err != nil {
		return err
	}
	peak := float64(t.used.Maxrss) * 1024 / 1e6
	b.print(line{
		label: strings.Join(args, " ") + about + ": peak RSS", unit: "MB", figures: []float64{peak}, target: 60,
	})
	return nil
}

// printTime measures how long a report takes.
func (b *bench) printTime(t *tool, about string, target float64, args ...string) error {
	took, err := medians(b.scaled(9), 0, []trial{t.reporting(args...)}, trial.measure)
	if err == nil {
		b.print(line{label: strings.Join(args, " ") + about, unit: "ms", figures: took, target: target})
	}
	return err
}

func (b *bench) reports() error {
	t, err := b.withHistory()
	if err != nil {
		return err
	}
	for _, words := range []string{
		"--usage", "--history --last 0", "--history --last 0 --json", "--history --csv", "--wait old-*",
		"--wait old-* --json",
	} {
		if err := b.printPeak(t, "", strings.Fields(words)...); err != nil {
			return err
		}
	}
	for _, action := range []string{"--status", "--wait"} {
		if err := b.printTime(t, ", the oldest, by name", 50, action, "old-1"); err != nil {
			return err
		}
	}
	if err := b.printTime(t, "", 0, "--history", "--last", "0"); err != nil {
		return err
	}
	today, err := b.withJobs(true)
	if err != nil {
		return err
	}
	took, err := medians(b.scaled(9), 0, []trial{t.reporting("--usage"), today.reporting("--usage")}, trial.measure)
	if err == nil {
		b.print(line{
			label: "--usage of the last release's lines", unit: "ms",
			figures: took[:1], against: "today's", base: took[1], target: 1.2,
		})
	}
	return err
}

// pattern names the runs of a sweep that waits. A cancel is charged with the work of the sweep's keeper too.
func (b *bench) pattern() error {
	runs := b.scaled(1000)
	t, err := b.withHistory()
	if err != nil {
		return err
	}
	queues, err := b.newQueues(0, t)
	if err != nil {
		return err
	}
	err = t.call("-d", "--each", "half=a,b", "--each", fmt.Sprint("i=1..", runs), "/bin/true", "{half}", "{i}")
	if err != nil {
		return err
	}
	keepers := t.processes()
	before, err := cpuTime(keepers)
	if err != nil {
		return err
	}
	cancel, err := t.cpu("--cancel", "half=a *")
	if err != nil {
		return err
	}
	after, err := cpuTime(keepers)
	if err != nil {
		return err
	}
	b.print(line{
		label: fmt.Sprintf("--cancel of %d runs by a pattern: CPU", runs), unit: "ms",
		figures: []float64{milliseconds(cancel + after - before)}, target: 500,
	})
	pid, err := t.start("--wait", "half=b *")
	if err == nil {
		err = awaitAsleep(pid)
	}
	if err == nil {
		_, err = queues[0].gate.Write([]byte{0})
	}
	if err == nil {
		err = t.finish(pid)
	}
	if err == nil {
		b.print(line{
			label: fmt.Sprintf("--wait for %d runs by a pattern: CPU", runs), unit: "ms",
			figures: []float64{milliseconds(t.cpuUsed())}, target: 500,
		})
	}
	return err
}
