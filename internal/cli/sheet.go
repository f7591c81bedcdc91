package cli

import (
	"fmt"
	"iter"
	"maps"
	"os"
	"slices"
	"time"

	"gpurun/internal/backend"
	"gpurun/internal/data/history"
	"gpurun/internal/data/state"
	"gpurun/internal/job"
	"gpurun/internal/job/sweep"
	"gpurun/internal/pool/queue"
	"gpurun/internal/text/display"
	"gpurun/status"
)

// A sheet is what is known of some named jobs. A sweep may have 100,000 runs,
// so a row is small, and its line is made only when it is wanted.
type sheet struct {
	jobs   *backend.Jobs
	index  *history.Index
	live   map[int64][]row // by id, in order of run
	sweeps map[int64]*sweepFacts
}

// A row is a job or a run. One that is neither live nor ended is a run that has never started.
type row struct {
	id, run int64
	state   string
	ended   *history.Brief
	live    *status.Job
}

// sweepFacts is a sweep's own line and, for its owner, what it is to run.
type sweepFacts struct {
	row  row
	line history.Line
	spec *job.Spec
	plan *sweep.Plan // nil if there is no spec
}

// results is the rows of the named jobs that have one id, or of the sweeps of one experiment.
type results struct {
	id       int64
	title    string // as in "Sweep 7"
	whole    *row   // the job or the sweep itself, if that was named
	sweep    bool   // that is one
	runs     []row  // in order
	unlisted history.Tally
	remarks  []string
}

// The runs of which nothing is known are counted under these.
const (
	forgotten  = "not in the history"
	unrestored = "waiting for --restore"
)

func (c *call) openSheet(r status.Report, keys []state.Key) (*sheet, error) {
	s := &sheet{jobs: c.jobs, live: map[int64][]row{}, sweeps: map[int64]*sweepFacts{}}
	for i, j := range r.Jobs {
		s.live[j.ID] = append(s.live[j.ID], row{id: j.ID, run: display.OrZero(j.Run), state: j.State, live: &r.Jobs[i]})
	}
	// The history has nothing to add to a live job, unless that is a sweep.
	keys = slices.DeleteFunc(slices.Clone(keys), func(key state.Key) bool {
		id, _ := key.Split()
		live := s.live[id]
		return len(live) == 1 && live[0].run == 0 && live[0].live.Sweep == nil
	})
	var err error
	s.index, err = c.jobs.Index(keys)
	return s, err
}

func endedRow(b *history.Brief) row { return row{id: b.ID, run: b.Run, state: b.State, ended: b} }

// find gives a job or a run that is live or has ended.
func (s *sheet) find(id, run int64) (r row, known bool) {
	for _, live := range s.live[id] {
		if live.run == run {
			return live, true
		}
	}
	if brief := s.index.Find(id, run); brief != nil {
		return endedRow(brief), true
	}
	return r, false
}

// sweepOf is nil if the job is no sweep.
func (s *sheet) sweepOf(id int64) *sweepFacts {
	if facts := s.sweeps[id]; facts != nil {
		return facts
	}
	facts := new(sweepFacts)
	if own, known := s.find(id, 0); known {
		facts.row, facts.line = own, s.line(own)
	}
	live := facts.row.live
	hasRuns := len(s.index.Runs(id)) > 0 || slices.ContainsFunc(s.live[id], func(r row) bool { return r.run > 0 })
	if facts.line.Runs == 0 && (live == nil || live.Sweep == nil) && !hasRuns {
		return nil
	}
	if spec, err := s.jobs.Store.Spec(id); err == nil && facts.line.ID != 0 && facts.line.UID == os.Geteuid() {
		facts.spec = spec
		facts.plan, _ = spec.Plan() // then the runs that have not started are only counted
	}
	s.sweeps[id] = facts
	return facts
}

// started lists the runs of a sweep that are live or have ended, in order.
func (s *sheet) started(id int64) []row {
	ended := s.index.Runs(id)
	live := slices.DeleteFunc(slices.Clone(s.live[id]), func(r row) bool { return r.run == 0 })
	rows := make([]row, 0, len(ended)+len(live))
	for i := range ended {
		for len(live) > 0 && live[0].run <= ended[i].Run {
			rows, live = append(rows, live[0]), live[1:]
		}
		if len(rows) == 0 || rows[len(rows)-1].run != ended[i].Run {
			rows = append(rows, endedRow(&ended[i]))
		}
	}
	return append(rows, live...)
}

// runsOf adds to those what only its owner's spec knows: the runs that have not started.
func (s *sheet) runsOf(id int64, facts *sweepFacts) []row {
	started := s.started(id)
	if facts.plan == nil || facts.row.ended != nil && int64(len(started)) == facts.line.Runs {
		return started
	}
	planned := facts.spec.RunList(int64(facts.plan.Len()))
	slices.Sort(planned)
	rows, toCome := make([]row, 0, len(planned)), s.toCome(facts)
	for _, run := range slices.Backward(planned) {
		r := row{id: id, run: run}
		if last := len(started) - 1; last >= 0 && started[last].run == run {
			r, started = started[last], started[:last]
		}
		switch {
		case r.live == nil && toCome(r):
			r = row{id: id, run: run, state: history.Waiting}
		case r.state == "" && facts.row.state == history.Cancelled:
			r.state = history.Cancelled
		case r.state == "":
			continue
		}
		rows = append(rows, r)
	}
	slices.Reverse(rows)
	return rows
}

// toCome tells which runs a sweep has yet to start, if it is asked from the last run on.
// They start in order, so any others that have no line have been forgotten by the history.
func (s *sheet) toCome(facts *sweepFacts) func(row) bool {
	live := facts.row.live
	switch {
	case live == nil || live.Sweep == nil:
		return func(row) bool { return false }
	case s.jobs.InSlurm(job.KeyOf(*live)):
		return func(r row) bool {
			listing, _ := s.jobs.Live(state.NewKey(r.id, r.run))
			return listing.ToCome
		}
	}
	left := live.Sweep.Waiting
	now, err := s.jobs.Queue.Peek()
	return func(r row) bool {
		again := r.state == history.Lost && err == nil && queue.Requeued(now, s.index.Line(r.ended))
		if left <= 0 || r.ended != nil && !again {
			return false
		}
		left--
		return true
	}
}

// line is all that is known of a row.
func (s *sheet) line(r row) (line history.Line) {
	facts := s.sweeps[r.id]
	switch {
	case r.live != nil:
		line = asRecord(*r.live)
	case r.ended != nil:
		line = s.jobs.Reveal(s.index.Line(r.ended))
	default:
		return facts.unstarted(r)
	}
	// The first release recorded no values, and the status has them in no order.
	if facts != nil && facts.plans(r.run) {
		line.Params = facts.spec.RunParams(facts.plan, r.run)
	}
	return line
}

func (s *sheet) lines(rows []row) iter.Seq[history.Line] {
	return func(yield func(history.Line) bool) {
		for _, r := range rows {
			if !yield(s.line(r)) {
				return
			}
		}
	}
}

func (f *sweepFacts) plans(run int64) bool {
	return f.plan != nil && run > 0 && run <= int64(f.plan.Len())
}

func (f *sweepFacts) unstarted(r row) history.Line {
	own, info := f.line, f.spec.Run(f.plan, r.run).Info()
	line := history.Line{
		ID: r.id, Run: r.run, UID: own.UID, User: own.User, State: r.state,
		Name: info.Name, Command: info.Command, Params: info.Params, Dir: own.Dir, Commit: own.Commit, Dirty: own.Dirty,
		Num: own.Num, Priority: own.Priority, CPUs: own.CPUs, RAMMiB: own.RAMMiB, Submitted: own.Submitted,
	}
	if r.state == history.Cancelled {
		line.Reason, line.Ended = "with its sweep, before it started", own.Ended
	}
	return line
}

// asLive is the row as the status has it, or nil if it has ended.
func (s *sheet) asLive(r row) *status.Job {
	if r.live != nil || r.state != history.Waiting {
		return r.live
	}
	line, j := s.line(r), *s.sweeps[r.id].row.live
	j.Run, j.Name, j.Command, j.Params = &r.run, line.Name, line.Command, history.Values(line.Params)
	j.State, j.Sweep, j.Place, j.ExpectedStart, j.Log, j.LastOutput = history.Waiting, nil, nil, nil, nil, nil
	return &j
}

// asRecord lets a live job be listed among ended ones.
func asRecord(j status.Job) history.Line {
	uid := state.Unknown // the status has only names
	if j.User == display.User(os.Geteuid()) {
		uid = os.Geteuid()
	}
	r := history.Line{
		ID: j.ID, Run: display.OrZero(j.Run), UID: uid, User: j.User, State: j.State, Reason: display.OrZero(j.Reason),
		Name: j.Name, Command: j.Command, Dir: j.Dir,
		Commit: display.OrZero(j.Commit), Dirty: j.Dirty, Edits: display.OrZero(j.Edits), Changed: j.Changed,
		Num: j.Num, GPUs: j.Devices, CPUs: display.OrZero(j.CPUs), RAMMiB: display.OrZero(j.RAMMiB),
		Submitted: j.Submitted, Started: display.OrZero(j.Started),
		Reservation: j.ReservedUntil != nil || j.ReservedFrom != nil,
	}
	if j.Started != nil {
		r.Ran = time.Since(*j.Started)
	}
	for _, name := range slices.Sorted(maps.Keys(j.Params)) {
		r.Params = append(r.Params, name+"="+j.Params[name])
	}
	return r
}

// resultsOf gathers the rows for keys that have one id. missing is one of them that has no row.
func (s *sheet) resultsOf(keys []state.Key) (res results, missing state.Key) {
	res.id, _ = keys[0].Split()
	facts := s.sweepOf(res.id)
	if facts != nil {
		res.title, res.runs = fmt.Sprint("Sweep ", res.id), s.runsOf(res.id, facts)
	}
	if whole := state.NewKey(res.id, 0); slices.Contains(keys, whole) {
		own, known := s.find(res.id, 0)
		if !known {
			return res, whole
		}
		res.whole, res.sweep = &own, facts != nil
		if res.sweep {
			res.unlisted = s.unlisted(facts, len(res.runs))
		}
		return res, ""
	}
	var named []row
	for _, key := range keys {
		_, run := key.Split()
		i, known := slices.BinarySearchFunc(res.runs, run, func(r row, run int64) int { return int(r.run - run) })
		if !known {
			return res, key
		}
		named = append(named, res.runs[i])
	}
	res.runs = named
	return res, ""
}

// unlisted counts the runs of a sweep that have no row.
func (s *sheet) unlisted(facts *sweepFacts, listed int) history.Tally {
	missing := int(facts.line.Runs) - listed
	switch live := facts.row.live; {
	case live != nil && live.Sweep != nil:
		missing = int(live.Sweep.Total) - listed
		waiting := min(missing, int(live.Sweep.Waiting))
		return history.Tally{history.Waiting: waiting, forgotten: missing - waiting}
	case facts.row.state == history.Cancelled:
		return history.Tally{history.Cancelled: missing}
	case facts.row.state == history.Lost && facts.plan != nil && s.jobs.Store.Unfinished(facts.row.id):
		return history.Tally{unrestored: missing}
	}
	return history.Tally{forgotten: missing}
}

func (res results) tally() history.Tally {
	tally := history.Tally{}
	for state, count := range res.unlisted {
		tally[state] = max(count, 0)
	}
	for start, end := 0, 0; start < len(res.runs); start = end { // most runs end as the one before did
		for end < len(res.runs) && res.runs[end].state == res.runs[start].state {
			end++
		}
		tally[res.runs[start].state] += end - start
	}
	return tally
}

func (r row) fails() bool { return history.Line{State: r.state}.Fails() }
