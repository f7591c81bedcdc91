package history

import (
	"maps"
	"slices"
	"time"

	"gpurun/internal/text/display"
)

// RecentJobs picks the lines that Suspects needs.
func RecentJobs(now time.Time) Filter {
	return Filter{Last: 300, Since: now.Add(-24 * time.Hour), Wordless: true}
}

// Suspects names the GPUs on which failures have gathered since the last success there: those that
// a sweep has blamed, and those with three quick GPU errors of users whose jobs succeed on another.
func Suspects(lines []Line) []string {
	const inARow, atOnce = 3, time.Minute
	victims, blamed, succeedsOn := map[string][]int{}, map[string]bool{}, map[int][]string{}
	for _, r := range lines {
		failedOn := r.Suspects
		if r.CauseClass == GPUError && r.Ran < atOnce {
			failedOn = slices.Concat(failedOn, r.GPUs)
		}
		for _, name := range slices.Compact(slices.Sorted(slices.Values(failedOn))) {
			victims[name], blamed[name] = append(victims[name], r.UID), blamed[name] || r.Runs > 0
		}
		if r.State == Succeeded && !r.Reservation && !r.Nested {
			succeedsOn[r.UID] = append(succeedsOn[r.UID], r.GPUs...)
			for _, name := range r.GPUs {
				delete(victims, name)
				delete(blamed, name)
			}
		}
	}
	return slices.DeleteFunc(slices.Sorted(maps.Keys(victims)), func(name string) bool {
		failsEverywhere := func(uid int) bool {
			return !slices.ContainsFunc(succeedsOn[uid], func(other string) bool { return victims[other] == nil })
		}
		return !blamed[name] && len(slices.DeleteFunc(slices.Clone(victims[name]), failsEverywhere)) < inARow
	})
}

// SuspectAdvice says what to do about such a GPU.
func SuspectAdvice(name string) string {
	name = display.Text(name)
	return "jobs keep failing at once on GPU " + name +
		", and not on others; if it is broken, take it out with gpurun --drain " + name
}
