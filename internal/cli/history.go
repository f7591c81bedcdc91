package cli

import (
	"errors"
	"fmt"
	"iter"
	"os"
	"os/user"
	"slices"
	"strconv"
	"time"

	"gpurun/internal/data/history"
	"gpurun/internal/data/state"
	"gpurun/internal/pool/queue"
	"gpurun/internal/text/display"
)

func (c *call) readHistory(filter history.Filter) ([]history.Line, error) {
	q, err := c.open()
	if err != nil {
		return nil, err
	}
	return q.History(filter)
}

// onlyEnded narrows a filter to the jobs that are not back in the queue.
func (c *call) onlyEnded(filter history.Filter) history.Filter {
	s, err := c.jobs.Queue.Peek()
	if err != nil {
		return filter // the history can be read without
	}
	keep := filter.Keep
	filter.Keep = func(r history.Line) bool { return (keep == nil || keep(r)) && !queue.Requeued(s, r) }
	return filter
}

// walkHistory holds one record at a time. Once it has been gone through, err says how that went.
func (c *call) walkHistory(filter history.Filter, err *error) iter.Seq[history.Line] {
	return func(yield func(history.Line) bool) {
		dir, failure := c.jobs.Queue.Lasting()
		*err = failure
		if failure == nil {
			*err = history.Walk(dir, filter, yield)
		}
	}
}

func (c *call) history(words []string) error {
	theirs, err := c.reportOptions()
	if err != nil {
		return err
	}
	keep := func(r history.Line) bool {
		ended := !r.Ended.IsZero()
		rightResult := c.failed == c.succeeded || ended && (r.State == history.Succeeded) == c.succeeded
		inPeriod := !r.Ended.Before(c.since) && (c.until.IsZero() || ended && r.Ended.Before(c.until))
		return theirs(r) && rightResult && inPeriod
	}
	if len(words) > 0 {
		r, err := c.takeReport()
		if err != nil {
			return err
		}
		c.jobs.Queue.CloseProbe()
		return c.showJobs(r, words, keep)
	}
	if c.order.name != "" {
		return errSortsNoJob
	}
	if _, err := c.open(); err != nil {
		return err
	}
	// This records the jobs that have died. The history can be read without.
	_ = c.jobs.Refresh()
	filter, last, cut := c.onlyEnded(history.Filter{Since: c.since, Keep: keep}), c.howMany(), ""
	if c.failed != c.succeeded {
		filter.Succeeded = &c.succeeded
	}
	spareMemory()
	var readErr error
	onlyValued := filter
	onlyValued.Valued = true
	records, valued := c.walkHistory(filter, &readErr), c.walkHistory(onlyValued, &readErr)
	if last > 0 {
		filter.Last = last + 1
		latest, err := c.readHistory(filter)
		if err != nil {
			return err
		}
		if len(latest) > last {
			latest, cut = latest[1:], fmt.Sprintf("only the last %d are shown; --last 0 gives all", last)
		}
		records, valued = slices.Values(latest), slices.Values(latest)
	}
	records = c.revealed(records)
	long := last == 0 || last > wholeInPipe
	if long {
		c.withFiles, _ = c.jobs.Store.IDs() // then each log is looked for
	}
	switch {
	case c.json:
		err = c.streamRecords(records, &readErr)
	case c.csv:
		err = c.printCSV(records, c.revealed(valued))
	default:
		out, ifEmpty := c.newPage(), "No such jobs have ended.\n"
		view := c.view(screen().Width)
		if long {
			view.Output = c.outputUnlessSucceeded
		}
		view.Jobs(out, records)
		if readErr != nil {
			ifEmpty = ""
		}
		err = out.finish(ifEmpty)
	}
	if cut != "" {
		c.note(cut)
	}
	return errors.Join(readErr, err)
}

// revealed is for the caller's eyes only, and so not for the page.
func (c *call) revealed(records iter.Seq[history.Line]) iter.Seq[history.Line] {
	return func(yield func(history.Line) bool) {
		records(func(r history.Line) bool { return yield(c.jobs.Reveal(r)) })
	}
}

// howMany is a screenful for people, and more for programs, unless they say how much. 0 is all.
func (c *call) howMany() int {
	switch {
	case c.last != nil:
		return *c.last
	case !c.since.IsZero() || c.csv:
		return 0
	case c.json:
		return 10_000
	}
	return 20
}

// reportOptions checks what the reports have in common, and returns the test for --user.
func (c *call) reportOptions() (theirs func(history.Line) bool, err error) {
	switch {
	case c.json && c.csv:
		return nil, errors.New("--csv does not go with --json; leave one of them out")
	case c.since.After(time.Now()):
		return nil, errors.New("--since is in the future; give a time that has passed")
	case !c.until.IsZero() && !c.since.Before(c.until):
		return nil, errors.New("--until must be later than --since; a date means the start of that day")
	case c.user == "" || c.user == "all":
		return func(history.Line) bool { return true }, nil
	}
	if uid, err := strconv.Atoi(c.user); err == nil {
		return func(r history.Line) bool {
			return r.UID == uid || r.UID == state.Unknown && r.User == display.User(uid)
		}, nil
	}
	theirs = func(r history.Line) bool { return r.Owner() == c.user }
	_, err = lookUpUser(c.user)
	if err != nil {
		if records, _ := c.readHistory(history.Filter{Last: 1, Keep: theirs}); len(records) > 0 {
			return theirs, nil // they have left
		}
	}
	return theirs, err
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

func (c *call) streamRecords(records iter.Seq[history.Line], readErr *error) error {
	return c.streamJSON(map[string]any{}, func(yield func(any) bool) {
		records(func(r history.Line) bool { return yield(history.OwnJSON(r, c.output(r))) })
	}, readErr)
}

func (c *call) printCSV(records, valued iter.Seq[history.Line]) error {
	return history.WriteCSV(os.Stdout, records, valued, c.output)
}

func (c *call) view(width int) history.View {
	s := screen()
	return history.View{Output: c.output, Width: width, Color: s.Color, Now: s.Now}
}

// output is what the log says of one of the caller's own jobs.
func (c *call) output(r history.Line) history.Output {
	if c.pruned(r.ID) || r.UID != os.Geteuid() || r.State == history.Waiting {
		return history.Output{}
	}
	return c.jobs.Store.Output(r.ID, r.Run, r.Fails())
}

// pruned spares looking for the logs of a long history one by one, when most of them are gone.
func (c *call) pruned(id int64) bool {
	i, listed := slices.BinarySearch(c.withFiles, id)
	return !listed && i < len(c.withFiles) // a later job may have been submitted since
}

// outputUnlessSucceeded is for a long table. All that it would tell of a success is that its log was cut,
// which is not worth opening every log for.
func (c *call) outputUnlessSucceeded(r history.Line) history.Output {
	if r.State == history.Succeeded {
		return history.Output{}
	}
	return c.output(r)
}
