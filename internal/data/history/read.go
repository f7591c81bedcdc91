package history

import (
	"bytes"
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
	Name  func(name []byte) bool // must not keep name
	Keep  func(Line) bool

	Succeeded *bool // only those that have, or only those that have not
	Valued    bool  // only runs, and jobs that have params

	AllTime  bool // for adding up running time: also the lines that are Superseded
	Wordless bool // for adding up figures: without the job's own words, which are slow to mask

	since string // Since for head.endedBefore, once a reading has begun
}

func (f *Filter) rulesOut(line []byte) bool {
	h, ok := parseHead(line)
	return ok && (f.ID != 0 && h.id != f.ID ||
		f.Key != nil && !f.Key(h.id, h.run) ||
		f.UID != nil && h.uid != int64(*f.UID) ||
		h.endedBefore(f.since) ||
		f.Succeeded != nil && h.finalState() != "" && (h.finalState() == Succeeded) != *f.Succeeded ||
		f.Valued && h.run == 0 && !bytes.Contains(line, []byte(`"params"`)) ||
		f.Name != nil && h.namedOtherwise(f.Name))
}

func (f *Filter) picks(r Line) bool {
	return (f.ID == 0 || r.ID == f.ID) &&
		(f.Key == nil || f.Key(r.ID, r.Run)) &&
		(f.UID == nil || r.UID == *f.UID) &&
		(f.Since.IsZero() || !r.Ended.Before(f.Since)) &&
		(f.Succeeded == nil || (r.State == Succeeded) == *f.Succeeded) &&
		(!f.Valued || r.Run > 0 || len(r.Params) > 0) &&
		(f.Name == nil || f.Name([]byte(r.Name))) &&
		(f.Keep == nil || f.Keep(r))
}

// A reading is one pass of a filter over the history.
type reading struct {
	*snapshot
	filter Filter
	decode func(line []byte) (Line, bool)
	judge  judge
}

func newReading(dir *shareddir.Dir, filter Filter) *reading {
	files := newSnapshot(dir)
	filter.since = filter.Since.UTC().Format(toTheSecond)
	g := &reading{snapshot: files, filter: filter, decode: decode, judge: judge{files: files, allTime: filter.AllTime}}
	if filter.Wordless {
		g.decode = decodeWordless
	}
	return g
}

// pick is the only way from a line to a reader.
func (g *reading) pick(line []byte) (r Line, picked bool) {
	if g.filter.rulesOut(line) {
		return r, false
	}
	r, ok := g.decode(line)
	if !ok || !g.filter.picks(r) {
		return r, false
	}
	return g.judge.admit(line, r)
}

// Read returns the records that the filter picks, oldest first.
func Read(dir *shareddir.Dir, filter Filter) ([]Line, error) { return new(Cursor).Read(dir, filter) }

// A Cursor is for reading a history again and again.
type Cursor struct{ newest string }

// Read leaves out the lines that were there at the last call. Some may yet come twice.
func (c *Cursor) Read(dir *shareddir.Dir, filter Filter) ([]Line, error) {
	const roomAhead = 1 << 14 // records are large, and slow to move
	records := slices.Grow([]Line(nil), min(max(filter.Last, 0), roomAhead))
	seen, newest := c.newest, ""
	reading := newReading(dir, filter)
	defer reading.close()
	err := reading.backward(allBytes, func(line []byte) bool {
		if newest == "" {
			newest = string(line)
		}
		if string(line) == seen {
			return false
		}
		if r, picked := reading.pick(line); picked {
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
func Walk(dir *shareddir.Dir, filter Filter, visit func(Line) (more bool)) error {
	reading := newReading(dir, filter)
	defer reading.close()
	err := reading.forward(func(line []byte) bool {
		r, picked := reading.pick(line)
		return !picked || visit(r)
	})
	if err != nil {
		return fmt.Errorf("cannot read the history: %w", err)
	}
	return nil
}

// WalkBack is Walk from the newest record on.
func WalkBack(dir *shareddir.Dir, filter Filter, visit func(Line) (more bool)) error {
	return walkBack(dir, filter, allBytes, visit)
}

func walkBack(dir *shareddir.Dir, filter Filter, budget int64, visit func(Line) (more bool)) error {
	reading := newReading(dir, filter)
	defer reading.close()
	err := reading.backward(budget, func(line []byte) bool {
		r, picked := reading.pick(line)
		return !picked || visit(r)
	})
	if err != nil {
		return fmt.Errorf("cannot read the history: %w", err)
	}
	return nil
}

// Latest shows visit the newest records first, until it has had enough or a
// file's worth has been read. It is for adding up running time, as Filter.AllTime is.
func Latest(dir *shareddir.Dir, visit func(Line) (more bool)) error {
	return walkBack(dir, Filter{AllTime: true}, fileBytes, visit)
}

// Tail is the last so many lines as they were written, newest first. It is for writers, which must not repeat one.
func Tail(dir *shareddir.Dir, count int) (records []Line) {
	files := newSnapshot(dir)
	defer files.close()
	_ = files.backward(allBytes, func(line []byte) bool { // at worst a line is there twice
		if r, ok := decode(line); ok {
			records = append(records, r)
		}
		return len(records) < count
	})
	return records
}

// Find returns the newest record of a job, or of one of its runs.
func Find(dir *shareddir.Dir, id, run int64) (record Line, found bool) {
	records, _ := Read(dir, Filter{Key: func(i, r int64) bool { return i == id && r == run }, Last: 1})
	if len(records) == 0 {
		return record, false
	}
	return records[0], true
}

// LastID returns the highest job id near the end of the history, or 0.
func LastID(dir *shareddir.Dir) int64 {
	var highest int64
	files := newSnapshot(dir)
	defer files.close()
	_ = files.backward(tailBytes, func(line []byte) bool {
		if h, ok := parseHead(line); ok {
			highest = max(highest, h.id)
		} else if r, ok := decode(line); ok {
			highest = max(highest, r.ID)
		}
		return true
	})
	return highest
}
