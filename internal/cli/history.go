package cli

import (
	"fmt"
	"os"
	"os/user"
	"strconv"

	"gpurun/internal/pool/history"
	"gpurun/status"
)

func (c *call) readHistory(filter history.Filter) ([]history.Record, error) {
	q, err := c.open()
	if err != nil {
		return nil, err
	}
	return q.History(filter)
}

func (c *call) history([]string) error {
	// A screenful for people, and more for programs, unless they say how much.
	filter := history.Filter{Last: 20}
	switch {
	case c.last != nil:
		filter.Last = *c.last
	case !c.since.IsZero():
		filter.Last = 0
	case c.json:
		filter.Last = 10_000
	}
	filter.Since = c.since
	if c.failed != c.succeeded {
		filter.Keep = func(r history.Record) bool { return (r.State == history.Succeeded) == c.succeeded }
	}
	if c.user != "" {
		uid, err := lookUpUser(c.user)
		if err != nil {
			return err
		}
		filter.UID = &uid
	}
	// This records the jobs that have died. The history can be read without.
	_ = c.jobs.Refresh()
	records, err := c.readHistory(filter)
	switch {
	case err != nil:
		return err
	case c.json:
		return c.printRecords(records)
	case len(records) == 0:
		return c.print("No such jobs have ended.\n")
	}
	s := screen()
	return c.print(history.Render(records, c.lastLine, s.Width, s.Color, s.Now))
}

func lookUpUser(name string) (int, error) {
	if account, err := user.Lookup(name); err == nil {
		name = account.Uid
	}
	uid, err := strconv.Atoi(name)
	if err != nil {
		return 0, fmt.Errorf("--user: there is no user %q; give a login name or a uid", name)
	}
	return uid, nil
}

func (c *call) printRecords(records []history.Record) error {
	jobs := make([]any, len(records))
	for i, record := range records {
		jobs[i] = history.JSON(record)
	}
	return c.printJSON(struct {
		Version int   `json:"version"`
		Jobs    []any `json:"jobs"`
	}{status.Version, jobs})
}

func (c *call) lastLine(r history.Record) string {
	if r.UID != os.Geteuid() || r.State == history.Succeeded {
		return ""
	}
	return c.jobs.Store.LastLine(r.ID, r.Run)
}
