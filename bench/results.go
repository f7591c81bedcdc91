package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"gpurun/internal/data/history"
)

// sweepStatus queues a real sweep. To have it ended, it cancels it and writes the lines that its runs would have.
func (b *bench) sweepStatus() error {
	runs := b.scaled(100_000)
	t, err := b.newGpurun(fastDriver, 1)
	if err != nil {
		return err
	}
	if _, err := b.newQueues(0, t); err != nil {
		return err
	}
	said, err := t.output("-d", "--name", "grid", "--each", fmt.Sprint("seed=1..", runs), "/bin/true", "--seed",
		"{seed}")
	if err != nil {
		return err
	}
	id := strings.TrimSpace(string(said))
	measure := func(about string) error {
		about = fmt.Sprintf(", %d runs %s", runs, about)
		return errors.Join(
			b.printTime(t, about, 100, "--status", id),
			b.printPeak(t, about, "--status", id, "--json"),
			b.printPeak(t, about, "--history", id),
		)
	}
	if err := errors.Join(measure("waiting"), t.call("--cancel", id)); err != nil {
		return err
	}
	number, err := strconv.ParseInt(id, 10, 64)
	if err != nil {
		return err
	}
	err = t.addHistory(runs+1, func(i int, r *history.Line) {
		r.ID, r.Name, r.Masked, r.Commit = number, "grid", true, strings.Repeat("c0de", 10)
		switch {
		case i == runs:
			r.State, r.ExitCode, r.Runs, r.RunsFailed = history.Failed, new(1), int64(runs), int64(runs/100)
			r.PID = 0
			return
		case i%100 == 0:
			r.State, r.ExitCode = history.Failed, new(1)
		}
		r.Run, r.Params = int64(i+1), []string{fmt.Sprint("seed=", i+1)}
	})
	if err != nil {
		return err
	}
	return measure("ended")
}

// sortRuns runs a real sweep, and then replaces its logs in ways that keep the disk small.
// They are all in memory, so the row does not count what a disk would add.
func (b *bench) sortRuns() error {
	runs := b.scaled(1000)
	t, err := b.newGpurun(fastDriver, 8)
	if err != nil {
		return err
	}
	if err := t.call(append([]string{"--name", "grid"}, each(runs, "/bin/true")...)...); err != nil {
		return err
	}
	logs, _ := filepath.Glob(t.path(".local/state/gpurun/*/*/runs/*.log")) // the pattern is sound
	if len(logs) != runs {
		return fmt.Errorf("found %d logs of %d runs", len(logs), runs)
	}
	var output []byte
	for step := 0; len(output) < 10e6; step++ {
		const bar = "\rEpoch 3: 41%%|████      | %6d/100000 [01:02<01:30, 21.4it/s, loss=0.512, val_loss=0.431]"
		output = fmt.Appendf(output, bar, step)
	}
	for _, log := range logs {
		err = errors.Join(err, writeSparse(log, output))
	}
	if err != nil {
		return err
	}
	table, err := t.output("--history", "grid", "--sort", "val_loss")
	if found := bytes.Count(table, []byte(" 0.431 ")); err != nil || found != runs {
		return errors.Join(err, fmt.Errorf("found the value of %d runs of %d", found, runs))
	}
	err = b.printTime(t, fmt.Sprintf(", %d logs", runs), 1000, "--history", "grid", "--sort", "val_loss")

	// A name that no log has is searched for further back, where a sparse file has no text to search.
	err = errors.Join(err, os.WriteFile(t.path("whole.log"), output, 0o600))
	for _, log := range logs {
		err = errors.Join(err, os.Remove(log), os.Link(t.path("whole.log"), log))
	}
	if err != nil {
		return err
	}
	return b.printTime(t, ", in no log", 1000, "--history", "grid", "--sort", "val_acc")
}

// writeSparse gives a file the length of the text, and only its end.
func writeSparse(path string, text []byte) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	hole := len(text) - 64<<10
	_, err = file.WriteAt(text[hole:], int64(hole))
	return errors.Join(err, file.Close())
}
