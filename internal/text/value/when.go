package value

import (
	"fmt"
	"strings"
	"time"
)

// Future reads a moment. A time of day, alone or after a weekday, is the next such one.
func Future(text string, now time.Time) (time.Time, error) { return when(text, now, 1) }

// Past is Future, but with the last such one. A bare duration is that long ago.
func Past(text string, now time.Time) (time.Time, error) {
	if ago, err := Duration(text); err == nil && !strings.Contains(text, "+") && strings.Count(text, ":") != 1 {
		if ago == 0 {
			return time.Time{}, nil
		}
		return now.Add(-ago), nil
	}
	return when(text, now, -1)
}

func when(text string, now time.Time, direction int) (time.Time, error) {
	text = strings.Join(strings.Fields(text), " ")
	if length, isLength := strings.CutPrefix(text, "+"); isLength {
		ahead, err := Duration(length)
		return now.Add(ahead), err
	}
	for _, layout := range []string{time.RFC3339, time.DateOnly, time.DateTime, "2006-01-02 15:04", "2006-01-02T15:04:05", "2006-01-02T15:04"} {
		if t, err := time.ParseInLocation(layout, text, now.Location()); err == nil {
			return t, nil
		}
	}
	day, clock, hasDay := strings.Cut(strings.ToLower(text), " ")
	if !hasDay {
		day, clock = "", day
	}
	if at, err := time.Parse("15:04", clock); err == nil {
		for days := range 8 {
			t := time.Date(now.Year(), now.Month(), now.Day()+days*direction, at.Hour(), at.Minute(), 0, 0, now.Location())
			named := day == "tomorrow" && days*direction == 1 || len(day) >= 3 && strings.HasPrefix(strings.ToLower(t.Weekday().String()), day)
			if t.Compare(now) == direction && (!hasDay || named) {
				return t, nil
			}
		}
	}
	if strings.Count(text, "/") > 0 || strings.Count(text, ".") == 2 {
		return time.Time{}, fmt.Errorf("%q could mean two different days; write the year first, as in 2026-12-01", text)
	}
	forms := "09:00, 'thu 09:00', 2026-12-01, '2026-12-01 09:00' or +2h"
	if direction < 0 {
		forms = "7d or 90m (that long ago), 09:00, 2026-12-01 or '2026-12-01 09:00'"
	}
	return time.Time{}, fmt.Errorf("%q is not a time; write %s", text, forms)
}
