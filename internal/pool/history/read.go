package history

import (
	"fmt"
	"slices"
	"time"

	"gpurun/internal/sys/shareddir"
)

// Filter picks records. Its zero value picks them all.
type Filter struct {
	Last  int // only the newest so many of those that match
	UID   *int
	Since time.Time // ended then or later
	ID    int64     // the job and all its runs
	Key   func(id, run int64) bool
	Name  func(string) bool
	Keep  func(Record) bool
}

func (f Filter) rulesOut(line []byte) bool {
	h, ok := parseHead(line)
	return ok && (f.ID != 0 && h.id != f.ID ||
		f.Key != nil && !f.Key(h.id, h.run) ||
		f.UID != nil && h.uid != int64(*f.UID) ||
		!f.Since.IsZero() && h.endedBefore(f.Since) ||
		f.Name != nil && h.namedOtherwise(f.Name))
}

func (f Filter) picks(r Record) bool {
	return (f.ID == 0 || r.ID == f.ID) &&
		(f.Key == nil || f.Key(r.ID, r.Run)) &&
		(f.UID == nil || r.UID == *f.UID) &&
		(f.Since.IsZero() || !r.Ended.Before(f.Since)) &&
		(f.Name == nil || f.Name(r.Name)) &&
		(f.Keep == nil || f.Keep(r))
}

// Read returns the records that the filter picks, oldest first.
func Read(dir *shareddir.Dir, filter Filter) ([]Record, error) { return new(Cursor).Read(dir, filter) }

// A Cursor is for reading a history again and again.
type Cursor struct{ newest string }

// Read leaves out the lines that were there at the last call. Some may yet come twice.
func (c *Cursor) Read(dir *shareddir.Dir, filter Filter) ([]Record, error) {
	var records []Record
	seen, newest := c.newest, ""
	err := scan(dir, allBytes, func(line []byte) bool {
		if newest == "" {
			newest = string(line)
		}
		if string(line) == seen {
			return false
		}
		if filter.rulesOut(line) {
			return true
		}
		if r, ok := decode(line); ok && filter.picks(r) {
			records = append(records, r)
		}
		return filter.Last <= 0 || len(records) < filter.Last
	})
	if err != nil {
		return nil, fmt.Errorf("cannot read the history: %w", err)
	}
	c.newest = newest
	slices.Reverse(records)
	return records, nil
}

// Walk is Read for any number of records, since it holds one at a time. It ignores filter.Last.
func Walk(dir *shareddir.Dir, filter Filter, visit func(Record) (more bool)) error {
	err := scanForward(dir, func(line []byte) bool {
		if filter.rulesOut(line) {
			return true
		}
		r, ok := decode(line)
		return !ok || !filter.picks(r) || visit(r)
	})
	if err != nil {
		return fmt.Errorf("cannot read the history: %w", err)
	}
	return nil
}

// Find returns the newest record of a job, or of one of its runs.
func Find(dir *shareddir.Dir, id, run int64) (record Record, found bool) {
	records, _ := Read(dir, Filter{Key: func(i, r int64) bool { return i == id && r == run }, Last: 1})
	if len(records) == 0 {
		return record, false
	}
	return records[0], true
}

// LastID returns the highest job id near the end of the history, or 0.
func LastID(dir *shareddir.Dir) int64 {
	var highest int64
	_ = scan(dir, tailBytes, func(line []byte) bool {
		if h, ok := parseHead(line); ok {
			highest = max(highest, h.id)
		} else if r, ok := decode(line); ok {
			highest = max(highest, r.ID)
		}
		return true
	})
	return highest
}
