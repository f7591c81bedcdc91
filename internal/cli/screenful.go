package cli

import (
	"slices"

	"gpurun/internal/data/history"
)

// This file picks from a long sweep the few runs that are worth reading.

const (
	screenfulRows = 20
	// --status lists all of a sweep's runs up to so many.
	wholeOnTerminal, wholeInPipe = 40, 1000
	// On a screenful, the summary goes by the logs of so many failed runs.
	screenfulFailures = 200
)

// screenful takes turns among the runs that are under way, the first that failed,
// the last that ended otherwise, and the next to start. It keeps their order.
func screenful(rows []row) []row {
	var live, failed, ended, waiting []int
	add := func(kind *[]int, i int) {
		if len(*kind) < screenfulRows {
			*kind = append(*kind, i)
		}
	}
	for i, r := range rows {
		switch {
		case r.live != nil:
			add(&live, i)
		case r.fails():
			add(&failed, i)
		case r.state == history.Waiting:
			add(&waiting, i)
		}
	}
	for i, r := range slices.Backward(rows) {
		if r.live == nil && !r.fails() && r.state != history.Waiting {
			add(&ended, i)
		}
	}
	var chosen []int
	for turn := range screenfulRows {
		for _, kind := range [][]int{live, failed, ended, waiting} {
			if turn < len(kind) && len(chosen) < screenfulRows {
				chosen = append(chosen, kind[turn])
			}
		}
	}
	slices.Sort(chosen)
	shown := make([]row, len(chosen))
	for n, i := range chosen {
		shown[n] = rows[i]
	}
	return shown
}

// telling is the runs that a summary needs: up to so many that failed, those on both sides of a change
// in the code, and a sample of so many, to tell which values the failed ones have to themselves.
func telling(rows []row, failures, sample int) (kept []row, leftOut int) {
	step, last := len(rows)/sample+1, -1 // last is the latest row that has a line
	keep := make([]bool, len(rows))
	for i, r := range rows {
		keep[i] = i%step == 0 || i == len(rows)-1 || r.live != nil || r.fails()
		if r.ended == nil {
			continue
		}
		if last < 0 {
			keep[i] = true
		} else if rows[last].ended.Code != r.ended.Code {
			keep[last], keep[i] = true, true
		}
		last = i
	}
	for i, r := range rows {
		switch {
		case r.fails() && failures == 0:
			leftOut++
		case r.fails():
			kept, failures = append(kept, r), failures-1
		case keep[i]:
			kept = append(kept, r)
		}
	}
	return kept, leftOut
}
