package value

import (
	"strings"
	"testing"
	"time"
	_ "time/tzdata"
)

func TestWhen(t *testing.T) {
	now := time.Date(2026, 12, 3, 10, 0, 0, 0, time.FixedZone("", 3600)) // a Thursday
	for text, want := range map[string][2]string{
		"11:30":                  {"12-03 11:30", "12-02 11:30"},
		"9:00":                   {"12-04 09:00", "12-03 09:00"},
		"thu 09:00":              {"12-10 09:00", "12-03 09:00"},
		" Friday  09:00":         {"12-04 09:00", "11-27 09:00"},
		"tomorrow 11:30":         {"12-04 11:30", "12-04 11:30"},
		"today 18:00":            {"12-03 18:00", "12-03 18:00"},
		"yesterday":              {"12-02 00:00", "12-02 00:00"},
		"thu":                    {"12-10 00:00", "12-03 00:00"},
		"Monday":                 {"12-07 00:00", "11-30 00:00"},
		"5pm":                    {"12-03 17:00", "12-02 17:00"},
		"12am":                   {"12-04 00:00", "12-03 00:00"},
		"12:30 PM":               {"12-03 12:30", "12-02 12:30"},
		"tomorrow 9am":           {"12-04 09:00", "12-04 09:00"},
		"9am tomorrow":           {"12-04 09:00", "12-04 09:00"},
		"fri noon":               {"12-04 12:00", "11-27 12:00"},
		"2027-1-9":               {"01-09 00:00", "01-09 00:00"},
		"2027-1-9 5pm":           {"01-09 17:00", "01-09 17:00"},
		"2026-12-01T09:00-05:00": {"12-01 15:00", "12-01 15:00"},
		"2999-01-01":             {"over 100 years away", "01-01 00:00"},
		"12-01":                  {"two different days", "two different days"},
		"2026-12":                {"is not a time", "is not a time"},
		"09:00 PST":              {"is not a time", "is not a time"},
		"13pm":                   {"is not a time", "is not a time"},
		"9am 5pm":                {"is not a time", "is not a time"},
		"":                       {"is not a time", "is not a time"},
		"2026-12-01":             {"12-01 00:00", "12-01 00:00"},
		"2026-12-01 09:00":       {"12-01 09:00", "12-01 09:00"},
		"2026-12-01T09:00:00Z":   {"12-01 10:00", "12-01 10:00"},
		"+2h":                    {"12-03 12:00", "12-03 12:00"},
		"2d":                     {"is not a time", "12-01 10:00"},
		"01/02/2026":             {"two different days", "two different days"},
		"t 09:00":                {"is not a time", "is not a time"},
		"2026-02-30":             {"is not a time", "is not a time"},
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

func TestWhenTheClocksChange(t *testing.T) {
	for _, c := range []struct{ zone, text, want string }{
		{"Europe/Berlin", "2027-03-28 02:30", "there is no 2027-03-28 02:30"},
		{"Europe/Berlin", "2027-03-28 03:00", "2027-03-28T03:00:00+02:00"},
		{"Europe/Berlin", "2027-10-31 02:30", "write 2027-10-31T02:30+02:00 or 2027-10-31T02:30+01:00"},
		{"Europe/Berlin", "tomorrow 9am", "2027-03-28T09:00:00+02:00"},
		{"America/Havana", "2027-03-14", "2027-03-14T01:00:00-04:00"}, // it has no midnight,
		{"America/Havana", "2027-11-07", "2027-11-07T00:00:00-04:00"}, // and this has two
	} {
		zone, err := time.LoadLocation(c.zone)
		if err != nil {
			t.Fatal(err)
		}
		at, err := Future(c.text, time.Date(2027, 3, 27, 10, 0, 0, 0, zone))
		got := at.Format(time.RFC3339)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%q in %s: got %s, want %s", c.text, c.zone, got, c.want)
		}
	}
}
