package usage

import (
	"slices"
	"strings"

	"gpurun/internal/data/history"
	"gpurun/internal/text/display"
)

// addOutside counts use outside gpurun, also of those who have had no job.
func (r *Report) addOutside(p Period) {
	for _, use := range p.Outside {
		who, inside := history.Line{UID: use.UID, User: use.User}, p.overlap(use.From, use.To)
		if inside <= 0 || p.Keep != nil && !p.Keep(who) {
			continue
		}
		row := slices.IndexFunc(r.Users, func(u User) bool { return u.User == who.Owner() })
		if row < 0 {
			row, r.Users = len(r.Users), append(r.Users, User{User: who.Owner()})
		}
		hours := use.GPUTime.Hours() * inside.Seconds() / use.To.Sub(use.From).Seconds()
		r.Users[row].OutsideGPUHours += hours
		r.Total.OutsideGPUHours += hours
	}
}

func (r Report) renderOutside(width int) string {
	var each []string
	for _, u := range r.Users {
		if u.OutsideGPUHours > 0 {
			each = append(each, display.Text(u.User)+" "+hours(u.OutsideGPUHours))
		}
	}
	if each == nil {
		return ""
	}
	sentence := "GPU-hours that were seen outside gpurun: " + strings.Join(each, ", ") + "."
	return "\n" + strings.Join(display.Wrap(sentence, width), "\n") + "\n"
}
