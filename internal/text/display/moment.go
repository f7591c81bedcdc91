package display

import "time"

// Moment is Clock with the zone, and with how far off it is. It is for saying
// back a time that the user has typed, on a machine that may not be where they are.
func Moment(t, now time.Time) string {
	words := Clock(t, now) + t.Local().Format(" MST")
	if ahead := t.Sub(now).Round(time.Second); ahead > 0 {
		words += " (in " + Duration(ahead) + ")"
	}
	return words
}
