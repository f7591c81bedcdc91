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

// withHistory is a gpurun whose user has run 100,000 named jobs, which take 33 MB.
func (b *bench) withHistory() (*tool, error) {
	t, err := b.newGpurun(fastDriver, 1)
	if err != nil {
		return nil, err
	}
	dir, err := shareddir.Open(t.path("pool"))
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	lines := b.scaled(100_000)
	for i := 0; i < lines && err == nil; i++ {
		ended := time.Now().Add(time.Duration(i-lines) * time.Second).Truncate(time.Millisecond)
		err = history.Append(dir, history.Line{
			ID: int64(1 + i), UID: os.Geteuid(), Name: fmt.Sprint("old-", i), State: history.Succeeded, ExitCode: new(0),
			Command: []string{"python", "train.py", "--seed", strconv.Itoa(i)}, Dir: "/data/project", Num: 1, GPUs: []string{"0"},
			Submitted: ended.Add(-time.Minute), Started: ended.Add(-time.Second), Ended: ended, Ran: time.Second,
		})
	}
	if err == nil {
		err = os.Remove(t.path("pool/state.json")) // so that ids go on from the history's
	}
	if err == nil {
		err = t.call("/bin/true")
	}
	return t, err
}

func (b *bench) reports() error {
	t, err := b.withHistory()
	if err != nil {
		return err
	}
	for _, args := range [][]string{{"--usage"}, {"--history", "--last", "0", "--json"}} {
		pid, err := t.spawn(args, [3]*os.File{t.null, t.null, t.log}, false)
		if err == nil {
			err = t.finish(pid)
		}
		if err != nil {
			return err
		}
		b.print(line{label: strings.Join(args, " ") + ": peak RSS", unit: "MB", figures: []float64{float64(t.used.Maxrss) * 1024 / 1e6}, target: 60})
	}
	return nil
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
	if err := t.call("-d", "--each", "half=a,b", "--each", fmt.Sprint("i=1..", runs), "/bin/true", "{half}", "{i}"); err != nil {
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
	b.print(line{label: fmt.Sprintf("--cancel of %d runs by a pattern: CPU", runs), unit: "ms", figures: []float64{milliseconds(cancel + after - before)}, target: 500})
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
		b.print(line{label: fmt.Sprintf("--wait for %d runs by a pattern: CPU", runs), unit: "ms", figures: []float64{milliseconds(t.cpuUsed())}, target: 500})
	}
	return err
}
