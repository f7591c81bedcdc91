package history

import (
	"bytes"
	"slices"
	"strings"
	"sync"
	"time"

	"gpurun/internal/sys/shareddir"
)

// estimateSamples is small, so that an estimate follows a script that changes.
const estimateSamples = 9

// Estimates returns a function that tells how long a command is likely to run:
// the median of its recent successes for that user in that directory. The end
// of the history is read once, at the first question, so dir must still be open.
func Estimates(dir *shareddir.Dir) func(uid int, dirName string, command []string) (time.Duration, bool) {
	recent := sync.OnceValue(func() map[workload][]time.Duration { return recentRuns(dir) })
	return func(uid int, dirName string, command []string) (time.Duration, bool) {
		runs := recent()[workloadOf(uid, clip(dirName, maxTextBytes), clipList(command))]
		if len(runs) == 0 {
			return 0, false
		}
		low, high := runs[(len(runs)-1)/2], runs[len(runs)/2]
		return low + (high-low)/2, true
	}
}

type workload struct {
	uid  int
	text string
}

func workloadOf(uid int, dirName string, command []string) workload {
	return workload{uid, dirName + "\x00" + strings.Join(command, "\x00")}
}

// recentRuns gives each workload's latest running times, shortest first.
func recentRuns(dir *shareddir.Dir) map[workload][]time.Duration {
	runs := map[workload][]time.Duration{}
	_ = scan(dir, tailBytes, func(line []byte) bool {
		if !bytes.Contains(line, []byte(Succeeded)) {
			return true
		}
		if r, ok := decode(line); ok && r.State == Succeeded && r.Ran > 0 && !r.Reservation {
			if key := workloadOf(r.UID, r.Dir, r.Command); len(runs[key]) < estimateSamples {
				runs[key] = append(runs[key], r.Ran)
			}
		}
		return true
	})
	for _, times := range runs {
		slices.Sort(times)
	}
	return runs
}
