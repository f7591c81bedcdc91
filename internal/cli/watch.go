package cli

import (
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/text/display"
	"gpurun/internal/view/watch"
	"gpurun/status"
)

func needTerminal() error {
	if _, err := unix.IoctlGetTermios(1, unix.TCGETS); err != nil || os.Getenv("TERM") == "dumb" {
		return errors.New("--watch needs a terminal that can be redrawn; use --status, or ssh -t")
	}
	return nil
}

func (c *call) watch([]string) error {
	if err := needTerminal(); err != nil {
		return err
	}
	// The queue's warnings go on the screen, which standard error would spoil.
	var latest string
	c.jobs.Warn = func(warning string) { latest = warning + " (at " + display.Clock(time.Now(), time.Now()) + ")" }
	if err := c.jobs.Open(); err != nil {
		return err
	}
	return watch.Run(screen().Color, func() (status.Report, error) {
		r, err := c.takeReport()
		if latest != "" {
			r.Warnings = append(r.Warnings, latest)
		}
		return r, err
	})
}
