// Bench measures gpurun beside flock(1) and task-spooler.
//
//	go run ./bench [-quick] [-rows run,handoff-30] [-gpurun BINARY]
//
// The tools take turns within a row, in an order that rotates, and each figure is a
// median. Absolute times drift, so only the ratios within one run count. gpurun has
// its default flags. task-spooler has its fastest: it stores no output.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"

	"gpurun/internal/test/confine"
)

// A row is one experiment. It prints a line or a few.
type row struct {
	name, about string
	measure     func(*bench) error
}

func allRows() []row {
	return []row{
		{"run", "run /bin/true", func(b *bench) error { return b.run(declared) }},
		{"run-terminal", "the same on a terminal", (*bench).runOnTerminal},
		{"handoff-30", "from one task's end to the next one's start, 30 queued", func(b *bench) error { return b.handOff(30) }},
		{"handoff-900", "the same, 900 queued", func(b *bench) error { return b.handOff(b.scaled(900)) }},
		{"sweep", "1,000 runs on 8 GPUs", (*bench).sweep},
		{"wait", "from a job's end to that of --wait", (*bench).waitForEnd},
		{"many-cores", "the memory of a detached waiter, as on 64 cores and on 2", (*bench).manyCores},
		{"tree", "jobs in git trees of 200 and 50,000 files, beside jobs outside git", (*bench).tree},
		{"waiters", "the CPU and memory of 100 waiters", (*bench).waiters},
		{"detached", "the same of 2,000 detached ones, with a fake driver", (*bench).detachedWaiters},
		{"pattern", "--cancel and --wait of a pattern that names 1,000 runs, with a long history", (*bench).pattern},
		{"history", "the memory of reports on a long history, and the time to find a name in it", (*bench).reports},
		{"sweep-status", "--status of a sweep of 100,000 runs, waiting and ended", (*bench).sweepStatus},
		{"sort", "--sort of 1,000 runs, whose logs have 10 MB each", (*bench).sortRuns},
		{"bookings", "--status with 1,000 bookings and 20 waiters", (*bench).bookings},
		{"page", "the memory of the page's 30 days, with that history", (*bench).page},
		{"wide", "--status and an eviction on 64 GPUs", (*bench).wideMachine},
		{"big-sweep", "the memory and hand-off of a sweep of 100,000 runs", (*bench).bigSweep},
		{"scaling", "--status and a submission, at 100 and 1,000 jobs", (*bench).scaling},
		{"driver-run", "run, with a fake driver whose Init takes 100 ms", func(b *bench) error { return b.run(slowDriver) }},
		{"driver-handoff", "handoff-30, with that driver", (*bench).handOffWithDriver},
		{"auto-memory", "40 runs of 5 s and 8G on two 80G cards, with and without -m auto", (*bench).autoMemory},
		{"call", "a trivial call through Python's Executor, and Job.wait()", (*bench).trivialCall},
		{"call-gaps", "a GPU's idle time between calls that use PyTorch", (*bench).callGaps},
		{"calls", "16 such calls of 3 s on 2 GPUs, against submitit", (*bench).callsAgainstSubmitit},
		{"relay", "100 MB of output on a terminal", (*bench).relay},
		{"idle", "the CPU of an idle job on a terminal", (*bench).idle},
	}
}

type bench struct {
	*sandbox
	quick  bool
	crowd  int    // of detached waiters
	gpurun string // the binaries
	task   string
	driver string // the fake's directory, once it is built
}

// scaled is a size or a count of rounds, cut down for a quick run.
func (b *bench) scaled(n int) int {
	if b.quick {
		return max(n/10, 1)
	}
	return n
}

func main() {
	confine.Enter(0.75) // 2,000 waiters take half of the pids that many machines have
	quick := flag.Bool("quick", false, "a tenth of the rounds and of the large sizes; gives no verdicts")
	names := flag.String("rows", "", "measure only these rows, separated by commas")
	binary := flag.String("gpurun", "", "measure this `binary` instead of building one")
	crowd := flag.Int("crowd", 2000, "how many detached jobs wait; each takes about 3 MiB and 8 threads")
	flag.Usage = usage
	flag.Parse()
	if flag.NArg() > 0 {
		usage()
		os.Exit(2)
	}
	if err := measure(&bench{quick: *quick, crowd: *crowd}, *names, *binary); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func usage() {
	fmt.Fprintln(os.Stderr, "usage: go run ./bench [flags]")
	flag.PrintDefaults()
	fmt.Fprintln(os.Stderr, "rows:")
	for _, r := range allRows() {
		fmt.Fprintf(os.Stderr, "  %-16s%s\n", r.name, r.about)
	}
}

func selectRows(names string) ([]row, error) {
	all := allRows()
	if names == "" {
		return all, nil
	}
	var rows []row
	for name := range strings.SplitSeq(names, ",") {
		i := slices.IndexFunc(all, func(r row) bool { return r.name == name })
		if i < 0 {
			return nil, fmt.Errorf("there is no row %q; -help lists them", name)
		}
		rows = append(rows, all[i])
	}
	return rows, nil
}

func measure(b *bench, names, binary string) error {
	rows, err := selectRows(names)
	if err != nil {
		return err
	}
	box, err := newSandbox()
	if err != nil {
		return err
	}
	defer box.close()
	b.sandbox = box
	if err := b.build(binary); err != nil {
		return err
	}
	printHeading()
	var failures []error
	for _, r := range rows {
		if err := r.measure(b); err != nil {
			printFailure(r.name)
			failures = append(failures, fmt.Errorf("%s: %w", r.name, err))
		}
		box.clear()
	}
	return errors.Join(failures...)
}
