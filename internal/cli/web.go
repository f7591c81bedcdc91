package cli

import (
	"context"
	"os/signal"
	"strings"
	"syscall"

	"gpurun/internal/data/history"
	"gpurun/internal/view/report"
	"gpurun/internal/view/web"
	"gpurun/status"
)

func (c *call) web(words []string) error {
	if _, err := c.open(); err != nil {
		return err
	}
	return c.serve(words, web.Source{
		Status: c.takePublicReport,
		Period: c.readPeriod,
		History: func(filter history.Filter) ([]history.Line, error) {
			_, _ = c.snapshot() // records the jobs that have died; the history can be read without
			if _, err := c.open(); err != nil {
				return nil, err
			}
			return c.readHistory(c.onlyEnded(filter))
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
