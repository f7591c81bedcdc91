package hosts

import (
	"cmp"
	"slices"

	"gpurun/internal/view/usage"
	"gpurun/status"
)

// Sum adds up the machines' use by login name, and names those that are in it.
func Sum(answers []Answer[usage.Report]) (sum usage.Report, names []string) {
	sum = usage.Report{Version: status.Version, Users: []usage.User{}}
	rows := map[string]int{}
	for _, a := range answers {
		if a.Report == nil {
			continue
		}
		names = append(names, a.Host)
		if len(names) == 1 {
			sum.From, sum.To = a.Report.From, a.Report.To
		}
		for _, user := range a.Report.Users {
			if _, seen := rows[user.User]; !seen {
				rows[user.User] = len(sum.Users)
				sum.Users = append(sum.Users, usage.User{User: user.User})
			}
			add(&sum.Users[rows[user.User]].Figures, user.Figures)
			add(&sum.Total, user.Figures)
		}
	}
	slices.SortStableFunc(sum.Users, func(a, b usage.User) int { return cmp.Compare(b.GPUHours, a.GPUHours) })
	return sum, names
}

func add(sum *usage.Figures, more usage.Figures) {
	plus := func(a, b float64) float64 { return a + b }
	// A report does not say how many waits its mean is of, so its jobs stand in.
	sum.MeanWaitSeconds = join(sum.MeanWaitSeconds, more.MeanWaitSeconds, func(a, b float64) float64 {
		return (a*float64(sum.Jobs) + b*float64(more.Jobs)) / float64(max(sum.Jobs+more.Jobs, 1))
	})
	sum.MaxWaitSeconds = join(sum.MaxWaitSeconds, more.MaxWaitSeconds, func(a, b float64) float64 { return max(a, b) })
	sum.IdleGPUHours = join(sum.IdleGPUHours, more.IdleGPUHours, plus)
	sum.EnergyJoules = join(sum.EnergyJoules, more.EnergyJoules, plus)
	sum.Jobs += more.Jobs
	sum.Running += more.Running
	sum.Waiting += more.Waiting
	sum.GPUHours += more.GPUHours
	sum.OutsideGPUHours += more.OutsideGPUHours
}

// join leaves a figure unknown only if both are.
func join(a, b *float64, both func(a, b float64) float64) *float64 {
	if a == nil || b == nil {
		return cmp.Or(a, b)
	}
	return new(both(*a, *b))
}
