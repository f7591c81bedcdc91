package history

import (
	"bytes"
	"hash/maphash"
	"slices"
	"time"
)

// A job has one verdict. Whoever finds its processes gone writes a lost line, which is only a
// guess: its owner may know better, before or afterwards. So a lost line is provisional. Every
// reader drops it if the job has a line that is not lost, or a later one that is.

// Superseded is the state that Filter.AllTime gives to a lost line which has been dropped, if no
// later line has its running time. It stands for that time, and not for a job.
const Superseded = "superseded"

// An identity tells a job from others that have had its id.
type identity struct {
	id, run   int64
	uid       int
	submitted int64
}

func (r Line) identity() identity { return identity{r.ID, r.Run, r.UID, r.Submitted.UnixMilli()} }

// SameJob reports whether two records are of one job, and not only of one id.
func (r Line) SameJob(other Line) bool { return r.identity() == other.identity() }

// A stretch is the running time that a line tells of.
type stretch struct {
	started, ended time.Time
	ran            time.Duration
}

func (r Line) stretch() stretch { return stretch{r.Started, r.Ended, r.Ran} }

// Includes reports whether the record's running time takes in that of an earlier line of its job.
// It does not if the job began its count anew when it was restored, as the first releases had it.
func (r Line) Includes(earlier Line) bool { return r.stretch().includes(earlier.stretch()) }

func (s stretch) includes(earlier stretch) bool {
	if !s.started.IsZero() && s.started.Before(earlier.ended) {
		return s.ran > 0
	}
	beforeItsStart := s.ran
	if !s.started.IsZero() {
		beforeItsStart -= s.ended.Sub(s.started)
	}
	return beforeItsStart > earlier.ran/2 // it is about nothing, or about all of it
}

// An entry is what a judge keeps of a line.
type entry struct {
	stretch
	lost  bool
	hash  uint64
	shown bool
}

// A judge applies the rule for one reading. It costs nothing until it is shown a lost line.
// Then it reads the end of the history, and all of it only if the job is older than that.
type judge struct {
	files   *snapshot
	allTime bool
	seed    maphash.Seed
	jobs    map[identity][]entry // the lines of those that have a lost one, oldest first
	since   time.Time            // jobs has every line of a job that was submitted after this
	whole   bool                 // it has them all
}

// admit reports whether a reader is to show a line, and in which form. r is the decoded line.
func (j *judge) admit(line []byte, r Line) (Line, bool) {
	if r.State != Lost {
		return r, true
	}
	if j.jobs == nil {
		j.seed = maphash.MakeSeed()
		j.study(tailBytes)
	}
	lines, at := j.locate(line, r)
	if !j.whole && (at < 0 || !r.Submitted.After(j.since)) {
		j.study(allBytes)
		lines, at = j.locate(line, r)
	}
	if at < 0 {
		return r, true // its job's other lines cannot be read
	}
	if lines[at].shown {
		return r, false
	}
	lines[at].shown = true // the same line may be there twice
	earlier, later := lines[:at], lines[at+1:]
	switch {
	case slices.ContainsFunc(earlier, func(e entry) bool { return !e.lost }):
		return r, false
	case len(later) == 0:
		return r, true
	}
	r.State = Superseded
	counted := slices.ContainsFunc(later, func(e entry) bool { return e.includes(r.stretch()) })
	return r, j.allTime && r.Ran > 0 && !counted
}

// locate finds a line among those of its job.
func (j *judge) locate(line []byte, r Line) (lines []entry, at int) {
	lines, hash := j.jobs[r.identity()], maphash.Bytes(j.seed, line)
	for i, e := range slices.Backward(lines) {
		if e.hash == hash {
			return lines, i
		}
	}
	return nil, -1
}

// study reads so much of the history's end twice: for the jobs that have a lost line, and for all their lines.
// What cannot be read overrules nothing, and the reader reports the trouble if it gets that far.
func (j *judge) study(budget int64) {
	lost, oldest := j.findLost(budget)
	before := j.jobs
	j.jobs, j.since = map[identity][]entry{}, oldest
	j.whole = budget >= allBytes || j.files.within(budget)
	wanted := Filter{Key: func(id, run int64) bool { return lost[[2]int64{id, run}] }}
	_ = j.files.backward(budget, func(line []byte) bool {
		if wanted.rulesOut(line) {
			return true
		}
		if r, ok := decode(line); ok {
			e := entry{stretch: r.stretch(), lost: r.State == Lost, hash: maphash.Bytes(j.seed, line)}
			e.shown = slices.ContainsFunc(before[r.identity()], func(b entry) bool {
				return b.shown && b.hash == e.hash
			})
			j.jobs[r.identity()] = append(j.jobs[r.identity()], e)
		}
		return true
	})
	for _, lines := range j.jobs {
		slices.Reverse(lines)
	}
}

// findLost lists the ids and runs that may have a lost line, and says when the oldest line that it read ended.
func (j *judge) findLost(budget int64) (lost map[[2]int64]bool, oldest time.Time) {
	lost = map[[2]int64]bool{}
	var last []byte
	_ = j.files.backward(budget, func(line []byte) bool {
		last = append(last[:0], line...)
		if !bytes.Contains(line, []byte(Lost+`"`)) {
			return true
		}
		if r, ok := decode(line); ok && r.State == Lost {
			lost[[2]int64{r.ID, r.Run}] = true
		}
		return true
	})
	if r, ok := decode(last); ok {
		return lost, r.Ended
	}
	return lost, time.Now()
}
