package main

import (
	"bytes"
	"errors"
	"fmt"
	"time"
)

// bookings makes real ones, an hour apart, beside jobs that wait and whose starts are foretold around them.
func (b *bench) bookings() error {
	count := b.scaled(1000)
	t, err := b.newGpurun(fastDriver, 8)
	if err != nil {
		return err
	}
	t.env = append(t.env, "TZ=UTC")
	if err := t.call("-d", "-n", "8", "-t", "30m", "sleep", "1h"); err != nil {
		return err
	}
	for range 20 {
		if err := t.call("-d", "-n", "2", "-t", "3h", "/bin/true"); err != nil {
			return err
		}
	}
	var last time.Duration
	for i := range count {
		from := time.Now().UTC().Add(time.Duration(i+1) * time.Hour).Format("2006-01-02 15:04")
		last, err = t.timed("--reserve", "90m", "-n", fmt.Sprint(1+i%4), "--at", from)
		if err != nil {
			return err
		}
	}
	screen, err := t.output("--status", "--json")
	if found := bytes.Count(screen, []byte(`"booked from `)); err != nil || found != count {
		return errors.Join(err, fmt.Errorf("the status has %d bookings of %d", found, count))
	}
	about := fmt.Sprintf(", %d bookings", count)
	b.print(line{label: "one more booking" + about, unit: "ms", figures: []float64{milliseconds(last)}})
	return errors.Join(b.printTime(t, about, 100, "--status"), b.printTime(t, about, 100, "--status", "--json"))
}
