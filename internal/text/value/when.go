package value

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// Future reads a moment. A time of day or a weekday is the next such one.
func Future(text string, now time.Time) (time.Time, error) {
	t, err := when(text, now, 1)
	if err == nil && t.Sub(now) > maxDuration {
		return time.Time{}, fmt.Errorf("%q is over 100 years away; give an earlier time", text)
	}
	return t, err
}

// Past is Future, but with the last such one. A bare duration is that long ago.
func Past(text string, now time.Time) (time.Time, error) {
	colons := strings.Count(text, ":")
	likeDate := strings.Contains(text, "-") && colons == 0
	ago, err := Duration(text)
	switch {
	case err != nil || strings.Contains(text, "+") || colons == 1 || likeDate:
		return when(text, now, -1)
	case ago == 0:
		return time.Time{}, nil
	}
	return now.Add(-ago), nil
}

func when(text string, now time.Time, direction int) (time.Time, error) {
	text = strings.Join(strings.Fields(text), " ")
	if length, isLength := strings.CutPrefix(text, "+"); isLength {
		ahead, err := Duration(length)
		return now.Add(ahead), err
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04Z07:00"} {
		if t, err := time.Parse(layout, text); err == nil {
			return t, nil
		}
	}
	local, ok := readLocal(text, now, direction)
	if !ok {
		return time.Time{}, notATime(text, direction)
	}
	if err := checkZone(now.Location()); err != nil {
		return time.Time{}, fmt.Errorf("%w; or give the offset, as in %s", err, local.Format(withOffset)+"+01:00")
	}
	return inZone(local, now.Location())
}

const withOffset = "2006-01-02T15:04"

func notATime(text string, direction int) error {
	dayAndMonth := len(text) <= len("12-01") && strings.Contains(text, "-")
	if strings.Contains(text, "/") || strings.Count(text, ".") == 2 || dayAndMonth {
		return fmt.Errorf("%q could mean two different days; write the year first, as in 2026-12-01", text)
	}
	forms := "09:00, 5pm, 'thu 09:00', 'tomorrow 9am', '2026-12-01 09:00' or +2h"
	if direction < 0 {
		forms = "7d or 90m (that long ago), 09:00, yesterday, mon or '2026-12-01 09:00'"
	}
	return fmt.Errorf("%q is not a time; write %s", text, forms)
}

// readLocal reads a day, a time of day, or both. It returns what the clock on the wall shows then, as if in UTC.
func readLocal(text string, now time.Time, direction int) (local time.Time, ok bool) {
	for _, layout := range []string{"2006-1-2T15:04:05", "2006-1-2T15:04"} {
		if t, err := time.Parse(layout, text); err == nil {
			return t, true
		}
	}
	words := strings.Fields(strings.NewReplacer(" am", "am", " pm", "pm").Replace(strings.ToLower(text)))
	if len(words) == 0 {
		return time.Time{}, false
	}
	var sinceMidnight time.Duration
	for i, word := range words {
		if clock, isClock := readClock(word); isClock {
			sinceMidnight, words = clock, slices.Delete(words, i, i+1)
			break
		}
	}
	now = wall(now)
	today, name := now.Truncate(day), strings.Join(words, " ")
	if date, err := time.Parse("2006-1-2", name); err == nil {
		return date.Add(sinceMidnight), true
	}
	if i := slices.Index([]string{"yesterday", "today", "tomorrow"}, name); i >= 0 {
		return today.AddDate(0, 0, i-1).Add(sinceMidnight), true
	}
	for days := range 8 {
		t := today.AddDate(0, 0, days*direction).Add(sinceMidnight)
		named := len(name) >= 3 && strings.HasPrefix(strings.ToLower(t.Weekday().String()), name)
		if t.Compare(now) == direction && (name == "" || named) {
			return t, true
		}
	}
	return time.Time{}, false
}

func readClock(word string) (sinceMidnight time.Duration, ok bool) {
	if word == "noon" {
		return 12 * time.Hour, true
	}
	for _, layout := range []string{"15:04", "15:04:05", "3pm", "3:04pm"} {
		if t, err := time.Parse(layout, word); err == nil {
			return t.Sub(t.Truncate(day)), true
		}
	}
	return 0, false
}

// wall is what the clock shows at t, as if in UTC.
func wall(t time.Time) time.Time {
	_, offset := t.Zone()
	return t.UTC().Add(time.Duration(offset) * time.Second)
}

// inZone finds the moment at which the zone's clocks show a time. On the night that they are
// changed there may be two, or none. A day begins at its first moment, whatever they show then.
func inZone(local time.Time, zone *time.Location) (time.Time, error) {
	var candidates, moments []time.Time
	for _, near := range []time.Duration{-day, day} {
		_, offset := local.Add(near).In(zone).Zone()
		t := local.Add(-time.Duration(offset) * time.Second).In(zone)
		candidates = append(candidates, t)
		if wall(t).Equal(local) && !slices.ContainsFunc(moments, t.Equal) {
			moments = append(moments, t)
		}
	}
	shown := local.Format("2006-01-02 15:04")
	switch {
	case len(moments) == 1:
		return moments[0], nil
	case local.Equal(local.Truncate(day)):
		return candidates[0], nil
	case len(moments) == 0:
		return time.Time{}, fmt.Errorf("there is no %s, since the clocks go forward then; give another time", shown)
	}
	return time.Time{}, fmt.Errorf("%s comes twice, since the clocks go back then; write %s or %s",
		shown, moments[0].Format(withOffset+"Z07:00"), moments[1].Format(withOffset+"Z07:00"))
}
