package history

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"sort"

	"gpurun/internal/sys/shareddir"
)

// An Index knows how some jobs have ended, and where their lines are. It is for
// more jobs than there is time to decode, or memory to hold.
type Index struct {
	files  *snapshot
	briefs []Brief // in order of id and run
	known  []Line  // a brief of one has the place of its index here, in the part notInAFile
	buffer []byte
}

const notInAFile = -1

// Brief is what an Index keeps of the latest line of a job or run.
type Brief struct {
	ID, Run int64
	State   string
	Code    uint64 // the same for lines that say the same of their code

	place place
}

// NewIndex indexes the jobs that have these ids, and their runs. With an error it has those that could be read.
// known is the latest lines of some more jobs, none of them a sweep, which spares looking for them again.
func NewIndex(dir *shareddir.Dir, ids []int64, known ...Line) (*Index, error) {
	ids = slices.Compact(slices.Sorted(slices.Values(ids)))
	// A job that is no sweep is done with at its latest line, and most are near the end.
	done, left := make([]bool, len(ids)), len(ids)
	reading := newReading(dir, Filter{Key: func(id, _ int64) bool {
		i, wanted := slices.BinarySearch(ids, id)
		return wanted && !done[i]
	}})
	x := &Index{files: reading.snapshot, known: known}
	for i, r := range known {
		x.briefs = append(x.briefs, Brief{ID: r.ID, State: r.State, place: place{offset: int64(i), part: notInAFile}})
	}
	err := reading.scan(allBytes, func(line []byte, at place) bool {
		brief, picked := reading.brief(line)
		if !picked {
			return left > 0
		}
		if len(x.briefs) == cap(x.briefs) {
			x.briefs = slices.Grow(x.briefs, len(x.briefs)) // append would copy a long list many more times
		}
		brief.place = at
		x.briefs = append(x.briefs, brief)
		if brief.Run == 0 && ranATask(line) {
			i, _ := slices.BinarySearch(ids, brief.ID)
			done[i], left = true, left-1
		}
		return left > 0
	})
	// Runs end in nearly the order of their numbers, which makes the sort quick.
	slices.Reverse(x.briefs)
	slices.SortFunc(x.briefs, func(a, b Brief) int {
		if a.ID != b.ID || a.Run != b.Run {
			return a.compare(b.ID, b.Run)
		}
		return cmp.Or(cmp.Compare(a.place.part, b.place.part), cmp.Compare(b.place.offset, a.place.offset))
	})
	x.briefs = slices.CompactFunc(x.briefs, func(a, b Brief) bool { return a.ID == b.ID && a.Run == b.Run })
	if err != nil {
		return x, fmt.Errorf("cannot read the history: %w", err)
	}
	return x, nil
}

// ranATask reports whether a job's line is surely not a sweep's.
func ranATask(line []byte) bool {
	return bytes.Contains(line, []byte(`"pid":`)) && !bytes.Contains(line, []byte(`"runs":`))
}

// brief decodes a line only if it is lost, which takes a judge, or looks unusual.
func (g *reading) brief(line []byte) (b Brief, picked bool) {
	h, usual := parseHead(line)
	if usual && !g.filter.Key(h.id, h.run) {
		return b, false
	}
	if state := h.finalState(); usual && state != "" && h.id > 0 && line[len(line)-1] == '}' {
		return Brief{ID: h.id, Run: h.run, State: state, Code: codeMark(line)}, true
	}
	r, picked := g.pick(line)
	return Brief{ID: r.ID, Run: r.Run, State: r.State, Code: codeMark(line)}, picked
}

func (b Brief) compare(id, run int64) int {
	return cmp.Or(cmp.Compare(b.ID, id), cmp.Compare(b.Run, run))
}

// from is the number of briefs that come before this job or run.
func (x *Index) from(id, run int64) int {
	return sort.Search(len(x.briefs), func(i int) bool { return x.briefs[i].compare(id, run) >= 0 })
}

// Find gives a job or a run, or nil if it has no line.
func (x *Index) Find(id, run int64) *Brief {
	if i := x.from(id, run); i < len(x.briefs) && x.briefs[i].compare(id, run) == 0 {
		return &x.briefs[i]
	}
	return nil
}

// Runs lists those of a sweep, in order.
func (x *Index) Runs(id int64) []Brief { return x.briefs[x.from(id, 1):x.from(id+1, 0)] }

// Line reads the whole line. If that is torn, it gives what the brief knows.
func (x *Index) Line(b *Brief) Line {
	if b.place.part == notInAFile {
		return x.known[b.place.offset]
	}
	x.buffer = slices.Grow(x.buffer[:0], int(b.place.size))[:b.place.size]
	_, err := x.files.parts[b.place.part].file.ReadAt(x.buffer, b.place.offset)
	if r, ok := decode(x.buffer); err == nil && ok && b.compare(r.ID, r.Run) == 0 {
		return r
	}
	return Line{ID: b.ID, Run: b.Run, UID: -1, State: b.State}
}

// Close lets go of the history's files.
func (x *Index) Close() { x.files.close() }
