package value

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
)

const (
	day = 24 * time.Hour
	// maxDuration leaves room to add two durations without overflow.
	maxDuration = 100 * 365 * day
)

// Duration reads 90s, 45m, 1h30m, 1.5h, 2d, 1:30:00, or Slurm's 2-12, 2-12:00 and 2-12:00:00.
// The only bare number that it takes is 0.
func Duration(text string) (time.Duration, error) {
	s := strings.ToLower(strings.TrimSpace(text))
	if number, rest, ok := cutNumber(s); ok && rest == "" {
		if number == 0 {
			return 0, nil
		}
		return 0, fmt.Errorf("%q has no unit; write %[2]ss, %[2]sm or %[2]sh", text, s)
	}
	if left, right, _ := strings.Cut(s, ":"); digits(left) && digits(right) {
		return 0, fmt.Errorf("%q could be hours or minutes; write %[2]sh%[3]sm or %[2]sm%[3]ss", text, left, right)
	}
	read := withUnits
	if strings.ContainsAny(s, ":-") {
		read = asClock
	}
	nanoseconds, ok := read(s)
	switch {
	case !ok:
		return 0, fmt.Errorf("%q is not a duration; write it like 90s, 45m, 1h30m, 2d or 1:30:00", text)
	case nanoseconds > float64(maxDuration):
		return 0, fmt.Errorf("%q is over 100 years; give a shorter time", text)
	case nanoseconds > 0 && nanoseconds < 1:
		return 1, nil // 0 often means "no limit"
	}
	return time.Duration(math.Round(nanoseconds)), nil
}

func withUnits(s string) (nanoseconds float64, ok bool) {
	for {
		number, rest, ok := cutNumber(s)
		s = strings.TrimLeftFunc(rest, letter)
		unit := timeUnit(rest[:len(rest)-len(s)])
		if !ok || unit == 0 {
			return 0, false
		}
		nanoseconds += number * float64(unit)
		s = strings.TrimSpace(s)
		if s == "" {
			return nanoseconds, true
		}
	}
}

func timeUnit(name string) time.Duration {
	switch name {
	case "ms":
		return time.Millisecond
	case "s", "sec", "secs", "second", "seconds":
		return time.Second
	case "m", "min", "mins", "minute", "minutes":
		return time.Minute
	case "h", "hr", "hrs", "hour", "hours":
		return time.Hour
	case "d", "day", "days":
		return day
	case "w", "week", "weeks":
		return 7 * day
	}
	return 0
}

func asClock(s string) (nanoseconds float64, ok bool) {
	hasDays := strings.Contains(s, "-")
	if !hasDays {
		s = "0-" + s
	}
	days, clock, _ := strings.Cut(s, "-")
	fields := append([]string{days}, strings.Split(clock, ":")...)
	units := []time.Duration{day, time.Hour, time.Minute, time.Second}
	if len(fields) > len(units) || len(fields) < len(units) && !hasDays {
		return 0, false
	}
	for i, field := range fields {
		number, err := strconv.ParseFloat(field, 64)
		if !digits(field) || err != nil || units[i] < time.Hour && number >= 60 {
			return 0, false
		}
		nanoseconds += number * float64(units[i])
	}
	return nanoseconds, true
}
