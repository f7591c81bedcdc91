package main

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"
)

// wide is the fewest GPUs of a job that narrow ones could starve.
const wide = 4

// A summary gives waits in hours.
type summary struct {
	mean, median, p95 float64
	lighter           float64 // the mean of the half of the users who ask for the least GPU time
	next              float64 // the longest that a job waited after its user's earlier ones had started
	worstWide, worst  float64
}

func summarize(trace []job, waits []time.Duration) (s summary) {
	work, started := map[int]float64{}, map[int]time.Duration{}
	for i, j := range trace {
		s.mean += waits[i].Hours() / float64(len(waits))
		if j.gpus >= wide {
			s.worstWide = max(s.worstWide, waits[i].Hours())
		}
		start := j.submit + waits[i]
		s.next = max(s.next, (start - max(j.submit, started[j.user])).Hours())
		started[j.user] = max(started[j.user], start)
		work[j.user] += float64(j.gpus) * j.length.Hours()
	}
	users := slices.SortedFunc(maps.Keys(work), func(a, b int) int { return cmp.Or(cmp.Compare(work[a], work[b]), a-b) })
	light, count := users[:max(len(users)/2, 1)], 0
	for i, j := range trace {
		if slices.Contains(light, j.user) {
			count++
			s.lighter += (waits[i].Hours() - s.lighter) / float64(count)
		}
	}
	sorted := slices.Sorted(slices.Values(waits))
	percentile := func(p int) float64 { return sorted[(len(sorted)*p+99)/100-1].Hours() }
	s.median, s.p95, s.worst = percentile(50), percentile(95), percentile(100)
	return s
}

func printComparison(out io.Writer, trace []job, gpus int, ours, inOrder summary) {
	const layout = "%-38s %8s %25s %8s\n"
	fmt.Fprintf(out, "%d jobs on %d GPUs\n\n", len(trace), gpus)
	fmt.Fprintf(out, layout, "wait in hours", "gpurun", "first come, first served", "ratio")
	printRow := func(name string, ours, inOrder float64) {
		ratio := "-"
		if inOrder > 0 {
			ratio = fmt.Sprintf("%.2fx", ours/inOrder)
		}
		fmt.Fprintf(out, layout, name, fmt.Sprintf("%.2f", ours), fmt.Sprintf("%.2f", inOrder), ratio)
	}
	printRow("mean", ours.mean, inOrder.mean)
	printRow("median", ours.median, inOrder.median)
	printRow("p95", ours.p95, inOrder.p95)
	printRow("mean of the lighter half of the users", ours.lighter, inOrder.lighter)
	printRow("longest as a user's next job", ours.next, inOrder.next)
	if slices.ContainsFunc(trace, func(j job) bool { return j.gpus >= wide }) {
		printRow(fmt.Sprintf("worst of %d+ GPUs", wide), ours.worstWide, inOrder.worstWide)
	}
	printRow("worst", ours.worst, inOrder.worst)
}
