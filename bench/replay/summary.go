package main

import (
	"fmt"
	"io"
	"slices"
	"time"
)

// wide is the fewest GPUs of a job that narrow ones could starve.
const wide = 4

// A summary gives waits in hours.
type summary struct{ mean, median, p95, worstWide float64 }

func summarize(trace []job, waits []time.Duration) (s summary) {
	for i, wait := range waits {
		s.mean += wait.Hours() / float64(len(waits))
		if trace[i].gpus >= wide {
			s.worstWide = max(s.worstWide, wait.Hours())
		}
	}
	sorted := slices.Sorted(slices.Values(waits))
	percentile := func(p int) float64 { return sorted[(len(sorted)*p+99)/100-1].Hours() }
	s.median, s.p95 = percentile(50), percentile(95)
	return s
}

func printComparison(out io.Writer, trace []job, gpus int, ours, inOrder summary) {
	const layout = "%-26s %8s %8s %8s %19s\n"
	hasWide := slices.ContainsFunc(trace, func(j job) bool { return j.gpus >= wide })
	printRow := func(name string, cell func(of func(summary) float64) string) {
		worst := "-"
		if hasWide {
			worst = cell(func(s summary) float64 { return s.worstWide })
		}
		fmt.Fprintf(out, layout, name, cell(func(s summary) float64 { return s.mean }),
			cell(func(s summary) float64 { return s.median }), cell(func(s summary) float64 { return s.p95 }), worst)
	}
	fmt.Fprintf(out, "%d jobs on %d GPUs\n\n", len(trace), gpus)
	fmt.Fprintf(out, layout, "wait in hours", "mean", "median", "p95", fmt.Sprintf("worst of %d+ GPUs", wide))
	printRow("gpurun", func(of func(summary) float64) string { return fmt.Sprintf("%.2f", of(ours)) })
	printRow("first come, first served", func(of func(summary) float64) string { return fmt.Sprintf("%.2f", of(inOrder)) })
	printRow("ratio", func(of func(summary) float64) string {
		if of(inOrder) == 0 {
			return "-"
		}
		return fmt.Sprintf("%.2fx", of(ours)/of(inOrder))
	})
}
