package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/sys/proc"
)

// page asks what a browser does that shows 30 days, several times over, since garbage adds up.
func (b *bench) page() error {
	t, err := b.withHistory()
	if err != nil {
		return err
	}
	pid, err := t.start("--web", "0")
	if err != nil {
		return err
	}
	var address string
	err = await("the page's address", func() (bool, error) {
		said, err := os.ReadFile(t.path("output"))
		address = regexp.MustCompile(`http://127\.0\.0\.1:\d+/`).FindString(string(said))
		return address != "", err
	})
	if err != nil {
		return err
	}
	update := trial(func() (time.Duration, error) {
		began := time.Now()
		err := updatePage(address, b.scaled(100_000))
		return time.Since(began), err
	})
	took, err := medians(3, 0, []trial{update}, trial.measure)
	if err == nil {
		err = proc.Child(pid).Signal(unix.SIGINT)
	}
	if err == nil {
		err = t.finish(pid)
	}
	if err != nil {
		return err
	}
	peak := float64(t.used.Maxrss) * 1024 / 1e6
	b.print(line{label: "the page's 30 days: peak RSS", unit: "MB", figures: []float64{peak}, target: 60})
	b.print(line{label: "the page's 30 days: one update", unit: "ms", figures: took})
	return nil
}

// updatePage also checks that the answers take in all the jobs.
func updatePage(address string, jobs int) error {
	var got struct {
		Matched int
		Usage   struct{ Total struct{ Jobs int } }
	}
	for _, path := range []string{"api/status", "api/results?since=30d&last=10", "api/history?since=30d&last=1"} {
		response, err := http.Get(address + path)
		if err != nil {
			return err
		}
		err = json.NewDecoder(response.Body).Decode(&got)
		response.Body.Close()
		if err != nil {
			return fmt.Errorf("%s: %s: %w", path, response.Status, err)
		}
	}
	if got.Matched < jobs || got.Usage.Total.Jobs < jobs {
		return fmt.Errorf("the page lists %d jobs and counts %d, of %d", got.Matched, got.Usage.Total.Jobs, jobs)
	}
	return nil
}
