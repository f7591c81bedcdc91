package usage

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	"gpurun/internal/data/history"
	"gpurun/status"
)

// Report is what `--usage --json` prints. Fields are only ever added.
type Report struct {
	Version int       `json:"version"`
	From    time.Time `json:"from"`
	To      time.Time `json:"to"`
	Users   []User    `json:"users"` // most GPU-hours first
	Total   Figures   `json:"total"`
}

// User is one person's use.
type User struct {
	User string `json:"user"`
	Figures
}

// Figures sums up some jobs. What none of them has measured is nil.
type Figures struct {
	Jobs            int      `json:"jobs"`
	Running         int      `json:"running"`
	Waiting         int      `json:"waiting"`
	GPUHours        float64  `json:"gpu_hours"`
	IdleGPUHours    *float64 `json:"idle_gpu_hours"`
	OutsideGPUHours float64  `json:"outside_gpu_hours"` // not a part of GPUHours
	EnergyJoules    *float64 `json:"energy_joules"`
	MeanWaitSeconds *float64 `json:"mean_wait_seconds"`
	MaxWaitSeconds  *float64 `json:"max_wait_seconds"`

	waits         int
	waitedSeconds float64
}

// Report sums up the period for each user.
func (p Period) Report() Report {
	report := Report{Version: status.Version, From: p.From, To: p.To, Users: []User{}}
	rows := map[int]int{} // by uid
	for r := range p.jobs() {
		row, seen := rows[r.UID]
		// The first release recorded no names, and a uid may have been given to somebody else.
		if seen && report.Users[row].User == strconv.Itoa(r.UID) {
			report.Users[row].User = r.Owner()
		} else if !seen || r.Owner() != report.Users[row].User && r.Owner() != strconv.Itoa(r.UID) {
			row = slices.IndexFunc(report.Users, func(u User) bool { return u.User == r.Owner() })
			if row < 0 {
				row, report.Users = len(report.Users), append(report.Users, User{User: r.Owner()})
			}
			rows[r.UID] = row
		}
		report.Users[row].add(p, r)
		report.Total.add(p, r)
	}
	report.addOutside(p)
	slices.SortFunc(report.Users, func(a, b User) int {
		return cmp.Or(cmp.Compare(b.GPUHours, a.GPUHours), cmp.Compare(a.User, b.User))
	})
	return report
}

func (f *Figures) add(p Period, r history.Line) {
	isJob := r.State != history.Superseded
	if isJob {
		f.Jobs++
	}
	switch r.State {
	case Running:
		f.Running++
	case Waiting:
		f.Waiting++
	}
	start := began(r)
	if isJob && !r.Submitted.IsZero() && !r.Reservation && !start.Before(p.From) {
		f.addWait(p.overlap(r.Submitted, start))
	}
	if r.Ran <= 0 || !r.Ended.After(start) {
		return
	}
	inside := p.overlap(start, r.Ended).Seconds() / r.Ended.Sub(start).Seconds()
	f.GPUHours += inside * gpusOf(r) * r.Ran.Hours()
	if r.Idle > 0 || r.MeanUtilization != nil {
		f.IdleGPUHours = plus(f.IdleGPUHours, inside*gpusOf(r)*min(max(r.Idle, 0), r.Ran).Hours())
	}
	// Anyone can write the history, and an infinite sum would have no JSON.
	const absurdJoules = 1e18
	if energy := r.EnergyJoules; energy != nil && *energy >= 0 && *energy < absurdJoules {
		f.EnergyJoules = plus(f.EnergyJoules, inside**energy)
	}
}

func (f *Figures) addWait(wait time.Duration) {
	f.waits++
	f.waitedSeconds += wait.Seconds()
	f.MeanWaitSeconds = new(f.waitedSeconds / float64(f.waits))
	if f.MaxWaitSeconds == nil || wait.Seconds() > *f.MaxWaitSeconds {
		f.MaxWaitSeconds = new(wait.Seconds())
	}
}

func plus(sum *float64, more float64) *float64 {
	if sum != nil {
		more += *sum
	}
	return &more
}
