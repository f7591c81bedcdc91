package queue

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"gpurun/internal/data/history"
	"gpurun/internal/data/state"
	"gpurun/internal/text/display"
)

// LineOf is the history's line for a job that ends now.
func LineOf(s *state.State, j *state.Job, outcome, reason string) history.Line {
	info, gpus := j.Describe(), s.Claimed(j)
	record := history.Line{
		UID: j.UID, Name: info.Name, Command: info.Command, Dir: info.Dir, State: outcome, Reason: reason,
		Params: info.Params, Commit: info.Commit, Dirty: info.Dirty, Edits: info.Edits, Changed: info.Changed,
		CPUs: j.CPUs, RAMMiB: j.RAMMiB,
		Num: j.Num, Priority: j.Priority, Reservation: j.Reserve,
		Nested: j.Parent != "" || s.OnBooking(j), Preemptible: j.Preemptible,
		Submitted: time.UnixMilli(info.Submitted), Ended: time.Now(), Ran: j.Charged(Now()),
	}
	record.ID, record.Run = j.Key.Split()
	if j.Holds() {
		record.GPUs = state.Names(gpus)
	}
	if j.Task != nil {
		record.Started, record.PID = time.UnixMilli(j.Task.Started), j.Task.PID
	}
	if j.Sweep != nil {
		record.Runs, record.RunsFailed = j.Sweep.Total, j.Sweep.Failed-j.Sweep.Cancelled
		record.Suspects = j.Sweep.Suspects
	}
	if j.Sweep != nil && j.Sweep.Began != 0 {
		record.Started = Wall(j.Sweep.Began)
	}
	record.Share = float64(j.Fraction) / state.WholeCard
	if j.MemoryMiB > 0 && len(gpus) > 0 && gpus[0].UsableMiB > 0 {
		record.Share = float64(j.MemoryMiB) / float64(gpus[0].UsableMiB)
	}
	if u := j.Usage; u != nil {
		record.Idle, record.PeakRAMMiB = u.Idle, u.PeakRAMMiB
		if u.PeakMiB > 0 {
			record.PeakMiB = new(u.PeakMiB)
		}
		if u.Measured > 0 {
			record.MeanUtilization = new(100 * float64(u.Busy) / float64(u.Measured))
		}
		if u.EnergyMJ > 0 {
			record.EnergyJoules = new(float64(u.EnergyMJ) / 1000)
		}
	}
	return record
}

// Enter adds a line to the history.
func (q *Queue) Enter(record history.Line) error {
	record.User = display.LocalUser(record.UID)
	dir, err := q.Lasting()
	if err == nil {
		err = history.Append(dir, record)
	}
	if err != nil {
		return fmt.Errorf("job %s is not in the history: %w", state.NewKey(record.ID, record.Run), err)
	}
	return nil
}

// enterOthers adds the lines of the jobs that this update has taken out. That
// comes before the write, so that whoever finds a job gone also finds its end.
// An earlier update may have got as far, and then failed to write.
func (tx *Tx) enterOthers() {
	if len(tx.lines) == 0 {
		return
	}
	var latest []history.Line
	if dir, err := tx.q.Lasting(); err == nil {
		latest = history.Tail(dir, len(tx.lines)+100)
	}
	seen := map[state.Key]history.Line{}
	for _, r := range slices.Backward(latest) {
		seen[state.NewKey(r.ID, r.Run)] = r
	}
	for _, r := range tx.lines {
		last := seen[state.NewKey(r.ID, r.Run)]
		if last.SameJob(r) && last.State == r.State && last.PID == r.PID {
			continue
		}
		if err := tx.q.Enter(r); err != nil {
			tx.warn(err.Error())
		}
	}
}

// Requeued reports whether a line calls a job lost that is now back in the queue.
// A run is back as soon as its sweep is.
func Requeued(s *state.State, r history.Line) bool {
	if r.State != history.Lost {
		return false
	}
	j := cmp.Or(s.Job(state.NewKey(r.ID, r.Run)), s.Job(state.NewKey(r.ID, 0)))
	if j == nil || j.UID != r.UID || j.Describe().Submitted != r.Submitted.UnixMilli() {
		return false
	}
	return r.Ended.Before(Wall(j.At))
}

// Ended finds how a job has ended.
func (q *Queue) Ended(key state.Key) (line history.Line, found bool) {
	if dir, err := q.Lasting(); err == nil {
		id, run := key.Split()
		line, found = history.Find(dir, id, run)
	}
	return q.Correct(key, line, found)
}

// Correct puts the job's own verdict in the place of a line that is missing, or only calls it lost.
func (q *Queue) Correct(key state.Key, line history.Line, found bool) (history.Line, bool) {
	if q.Verdict == nil || found && line.State != history.Lost {
		return line, found
	}
	if own, known := q.Verdict(q, key); known && (!found || own.State != history.Lost) {
		return own, true
	}
	return line, found
}

// EndedRuns is the latest line in the history of each run of a sweep.
func (q *Queue) EndedRuns(id int64) map[int64]history.Line { return new(Ends).Read(q, id) }

// Ends is EndedRuns for one who keeps asking of the same sweep.
type Ends struct {
	cursor history.Cursor
	latest map[int64]history.Line
}

// Read costs only as much as is new in the history.
func (e *Ends) Read(q *Queue, id int64) map[int64]history.Line {
	if e.latest == nil {
		e.latest = map[int64]history.Line{}
	}
	if dir, err := q.Lasting(); err == nil {
		records, _ := e.cursor.Read(dir, history.Filter{ID: id}) // what cannot be read is missing
		for _, record := range records {
			e.latest[record.Run] = record
		}
	}
	return e.latest
}

// History reads the records that the filter picks, oldest first.
func (q *Queue) History(filter history.Filter) ([]history.Line, error) {
	dir, err := q.Lasting()
	if err != nil {
		return nil, err
	}
	return history.Read(dir, filter)
}

// Suspects names the GPUs in service on which failures gather.
func (q *Queue) Suspects(s *state.State) (names []string) {
	lines, _ := q.History(history.RecentJobs(time.Now())) // then it names none
	return Suspects(s, lines)
}

// Suspects is Queue.Suspects for one who has read the recent jobs.
func Suspects(s *state.State, recent []history.Line) (names []string) {
	suspects := history.Suspects(recent)
	for _, j := range s.Jobs {
		if j.Sweep != nil {
			suspects = append(suspects, j.Sweep.Suspects...)
		}
	}
	for _, g := range s.GPUs {
		if slices.Contains(suspects, g.Name()) && !g.Off && g.Drain == nil && g.Fault == "" {
			names = append(names, g.Name())
		}
	}
	return names
}
