package cli

import (
	"cmp"
	"context"
	"iter"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"gpurun/internal/data/history"
	"gpurun/internal/view/report"
	"gpurun/internal/view/usage"
	"gpurun/internal/view/web"
	"gpurun/status"
)

func (c *call) web(words []string) error {
	if _, err := c.open(); err != nil {
		return err
	}
	return c.serve(words, web.Source{
		Status: func() (status.Report, error) {
			if q, err := c.open(); err == nil {
				q.BeImpatient()
			}
			return c.takePublicReport()
		},
		Usage:   c.usageAndTimeline,
		History: c.walkEnded,
		Stamp: func() string {
			dir, err := c.jobs.Queue.Lasting()
			if err != nil {
				return ""
			}
			return history.Stamp(dir)
		},
		Unread: func() error {
			dir, err := c.jobs.Queue.Lasting()
			if err != nil {
				return err
			}
			return history.Unread(dir)
		},
	})
}

// walkEnded shows visit the jobs that have ended, the newest first.
func (c *call) walkEnded(filter history.Filter, visit func(history.Line) bool) error {
	_, _ = c.snapshot() // records the jobs that have died; the history can be read without
	q, err := c.open()
	if err != nil {
		return err
	}
	dir, err := q.Lasting()
	if err != nil {
		return err
	}
	return history.WalkBack(dir, c.onlyEnded(filter), visit)
}

func (c *call) usageAndTimeline(length time.Duration) (usage.Report, []usage.Span, error) {
	period, err := c.livePeriod(length)
	if err != nil {
		return usage.Report{}, nil, err
	}
	var sumErr, titleErr error
	period.Ended = c.walkHistory(history.Filter{Since: period.From, AllTime: true, Wordless: true}, &sumErr)
	sums := period.Report()
	if sumErr != nil {
		return sums, nil, sumErr
	}
	spans := period.Timeline(func(wanted func(id, run int64) bool) iter.Seq[history.Line] {
		return c.walkHistory(history.Filter{Since: period.From, AllTime: true, Key: wanted}, &titleErr)
	})
	return sums, spans, cmp.Or(sumErr, titleErr)
}

func (c *call) serve(words []string, source web.Source) error {
	server, err := web.Listen(strings.Join(words, ""), source)
	if err != nil {
		return err
	}
	interrupted, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	if !server.Loopback() {
		c.say("warning: whoever can reach this address sees every job's user, command and directory, with no password")
	}
	c.tell("serving %s until Ctrl-C", server.URL())
	return server.Serve(interrupted)
}

// takePublicReport is the status without the warnings that concern only the caller.
func (c *call) takePublicReport() (status.Report, error) {
	q, err := c.open()
	if err == nil {
		err = c.jobs.EnterAllocation(false)
	}
	if err != nil {
		return status.Report{}, err
	}
	r, err := report.TakePublic(q)
	c.jobs.Complete(&r)
	return r, err
}
