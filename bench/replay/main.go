// Replay plays a trace of jobs through gpurun's scheduler, and through first
// come, first served, and prints how long the jobs waited.
//
//	go run ./bench/replay [-gpus N] [-declared] FILE.csv
//	go run ./bench/replay -workload sweep
//
// The file has the columns submit_s, gpus, duration_s and user, under a header.
// Jobs have no time limits, so the scheduler knows no duration in advance.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"

	"gpurun/internal/data/state"
)

func main() {
	gpus := flag.Int("gpus", 8, "the machine has `N` GPUs")
	workload := flag.String("workload", "", "replay a built-in workload instead of a file: "+workloadNames)
	declared := flag.Bool("declared", false, "the pool is declared with --init, so no job waits for a sample from the driver")
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: go run ./bench/replay [flags] FILE.csv")
		flag.PrintDefaults()
	}
	flag.Parse()
	if err := run(os.Stdout, flag.Args(), *workload, *gpus, *declared); err != nil {
		fmt.Fprintln(os.Stderr, "replay:", err)
		os.Exit(1)
	}
}

func run(out io.Writer, files []string, workload string, gpus int, declared bool) (err error) {
	var trace []job
	switch {
	case gpus < 1 || gpus > state.MaxGPUs:
		err = fmt.Errorf("-gpus must be from 1 to %d, not %d", state.MaxGPUs, gpus)
	case workload != "" && len(files) == 0:
		trace, err = generate(workload, gpus, 1)
	case workload == "" && len(files) == 1:
		trace, err = readFile(files[0], gpus)
	default:
		err = errors.New("after any flags, name one CSV file, or use -workload " + workloadNames)
	}
	if err != nil {
		return err
	}
	waits, err := throughPlan(trace, gpus, declared)
	if err != nil {
		return err
	}
	printComparison(out, trace, gpus, summarize(trace, waits), summarize(trace, firstComeFirstServed(trace, gpus)))
	return nil
}
