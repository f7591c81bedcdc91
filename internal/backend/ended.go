package backend

import (
	"gpurun/internal/data/history"
	"gpurun/internal/data/state"
)

// Ended looks jobs up in the history. One that is not there is not in the result.
func (j *Jobs) Ended(keys []state.Key) map[state.Key]history.Line {
	ends := j.LookUp(keys)
	defer ends.Close()
	found := map[state.Key]history.Line{}
	for _, key := range keys {
		if line, ended := ends.Line(key); ended {
			found[key] = line
		}
	}
	return found
}

// So few jobs are quicker to find one by one, and their lines are small enough to keep.
const few = 8

// Ends is how some jobs have ended.
type Ends struct {
	jobs  *Jobs
	few   map[state.Key]history.Line
	index *history.Index // if they are many
}

// LookUp is Ended for any number of jobs, since it holds no line of many.
func (j *Jobs) LookUp(keys []state.Key) *Ends {
	ends := &Ends{jobs: j, few: map[state.Key]history.Line{}}
	if len(keys) > few {
		ends.index, _ = j.Index(keys) // what cannot be read is missing
	}
	if ends.index != nil {
		return ends
	}
	for _, key := range keys {
		line, ended := j.names.line(key)
		if !ended {
			line, ended = j.Queue.Ended(key)
		}
		if ended {
			ends.few[key] = line
		}
	}
	return ends
}

// Line gives the end of one of the jobs that were looked up.
func (e *Ends) Line(key state.Key) (line history.Line, ended bool) {
	if e.index == nil {
		line, ended = e.few[key]
		return line, ended
	}
	if brief := e.index.Find(key.Split()); brief != nil {
		line, ended = e.index.Line(brief), true
	}
	return e.jobs.Queue.Correct(key, line, ended)
}

// Close lets go of the history.
func (e *Ends) Close() {
	if e.index != nil {
		e.index.Close()
	}
}

// Index has all that is in the history under the ids of these keys. It may be there despite an error.
func (j *Jobs) Index(keys []state.Key) (*history.Index, error) {
	dir, err := j.Queue.Lasting()
	if err != nil {
		return nil, err
	}
	ids := make([]int64, 0, len(keys))
	var known []history.Line
	for _, key := range keys {
		id, _ := key.Split()
		if line, found := j.names.line(key); found {
			known = append(known, line)
		} else {
			ids = append(ids, id)
		}
	}
	return history.NewIndex(dir, ids, known...)
}
