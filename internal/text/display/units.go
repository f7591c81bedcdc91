package display

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

const day = 24 * time.Hour

// Duration gives d briefly, rounded down: 0.3s, 9s, 1m30s, 14m, 2h, 5h12m, 1d07h.
func Duration(d time.Duration) string {
	switch {
	case d <= 0:
		return "0s"
	case d < time.Second:
		return fmt.Sprintf("0.%ds", d/(100*time.Millisecond))
	case d < time.Minute:
		return fmt.Sprintf("%ds", d/time.Second)
	case d < 10*time.Minute:
		return twoUnits(d/time.Minute, 'm', d%time.Minute/time.Second, 's')
	case d < time.Hour:
		return fmt.Sprintf("%dm", d/time.Minute)
	case d < day:
		return twoUnits(d/time.Hour, 'h', d%time.Hour/time.Minute, 'm')
	}
	return twoUnits(d/day, 'd', d%day/time.Hour, 'h')
}

func twoUnits(large time.Duration, largeUnit rune, small time.Duration, smallUnit rune) string {
	if small == 0 {
		return fmt.Sprintf("%d%c", large, largeUnit)
	}
	return fmt.Sprintf("%d%c%02d%c", large, largeUnit, small, smallUnit)
}

// Clock gives t in local time, with the day if that is not now's: 14:40, Mar 3 14:40.
func Clock(t, now time.Time) string {
	t, now = t.Local(), now.Local()
	switch {
	case t.Year() != now.Year():
		return t.Format("2006-01-02 15:04")
	case t.YearDay() != now.YearDay():
		return t.Format("Jan 2 15:04")
	}
	return t.Format("15:04")
}

// MiB gives n mebibytes briefly: 512M, 10G, 1.5G.
func MiB(n int64) string {
	if n < 1024 {
		return strconv.FormatInt(n, 10) + "M"
	}
	return strings.TrimSuffix(strconv.FormatFloat(float64(n)/1024, 'f', 1, 64), ".0") + "G"
}

// Device names a card, or with a number one of its MIG instances: 6, 6:1.
func Device(index int, mig *int) string {
	if mig != nil {
		return fmt.Sprintf("%d:%d", index, *mig)
	}
	return strconv.Itoa(index)
}

// List joins GPU names in their order, with neighbours as ranges: 0-2,5,6:1.
func List(names []string) string {
	var parts []string
	for i := 0; i < len(names); i++ {
		first := i
		for i+1 < len(names) && follows(names[i], names[i+1]) {
			i++
		}
		if part := Text(names[first]); i > first {
			parts = append(parts, part+"-"+names[i])
		} else {
			parts = append(parts, part)
		}
	}
	return strings.Join(parts, ",")
}

func follows(name, next string) bool {
	index, err := strconv.Atoi(name)
	return err == nil && index >= 0 && strconv.Itoa(index+1) == next
}

// Count gives a number with its noun, as in "1 GPU" and "2 GPUs".
func Count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.Itoa(n) + " " + noun
}
