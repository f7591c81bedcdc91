package value

import (
	"strings"
	"testing"
	"time"
)

func TestWhen(t *testing.T) {
	now := time.Date(2026, 12, 3, 10, 0, 0, 0, time.FixedZone("", 3600)) // a Thursday
	for text, want := range map[string][2]string{
		"11:30":                {"12-03 11:30", "12-02 11:30"},
		"9:00":                 {"12-04 09:00", "12-03 09:00"},
		"thu 09:00":            {"12-10 09:00", "12-03 09:00"},
		" Friday  09:00":       {"12-04 09:00", "11-27 09:00"},
		"tomorrow 11:30":       {"12-04 11:30", "is not a time"},
		"2026-12-01":           {"12-01 00:00", "12-01 00:00"},
		"2026-12-01 09:00":     {"12-01 09:00", "12-01 09:00"},
		"2026-12-01T09:00:00Z": {"12-01 10:00", "12-01 10:00"},
		"+2h":                  {"12-03 12:00", "12-03 12:00"},
		"2d":                   {"is not a time", "12-01 10:00"},
		"01/02/2026":           {"two different days", "two different days"},
		"t 09:00":              {"is not a time", "is not a time"},
		"2026-02-30":           {"is not a time", "is not a time"},
	} {
		for i, read := range []func(string, time.Time) (time.Time, error){Future, Past} {
			at, err := read(text, now)
			got := at.In(now.Location()).Format("01-02 15:04")
			if err != nil {
				got = err.Error()
			}
			if !strings.Contains(got, want[i]) {
				t.Errorf("%q, direction %d: got %s, want %s", text, i, got, want[i])
			}
		}
	}
}
