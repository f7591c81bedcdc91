package queue

import (
	"errors"
	"slices"
	"time"

	"gpurun/internal/data/history"
	"gpurun/internal/data/state"
)

// errNoPast sends whoever is about to begin a state out of the lock, to read the history.
var errNoPast = errors.New("the history has not been read")

// recall works out from the history what a new state should remember of its users.
func (q *Queue) recall() *state.State {
	const (
		faded  = 10 * state.HalfLife // a thousandth is left
		plenty = 2000                // records, for how long jobs take
		each   = 10 * state.UsualRuns
	)
	past, now, wall := new(state.State), Now(), time.Now()
	dir, err := q.Lasting()
	if err != nil {
		return past
	}
	runs, sweeps, read := map[int][]state.Run{}, map[int64]state.Kind{}, 0
	_ = history.Latest(dir, func(r history.Line) bool { // what cannot be read is forgiven
		ago := wall.Sub(r.Ended)
		read++
		switch {
		case r.Runs > 0:
			sweeps[r.ID] = state.KindOf(r.Dir, r.Command)
		case r.Ran > 0 && r.SlurmID == "":
			user, size := past.Enrol(r.UID, now), float64(max(r.Num, len(r.GPUs)))
			if r.Share > 0 && r.Share < 1 {
				size *= r.Share
			}
			if !r.Nested && !r.Preemptible {
				user.Used += state.Faded(size, r.Ran, ago)
			}
			if !r.Reservation && r.State != history.Superseded && len(runs[r.UID]) < each {
				kind, ofSweep := sweeps[r.ID]
				if !ofSweep {
					kind = state.KindOf(r.Dir, r.Command)
				}
				run := state.Run{Kind: kind, Num: r.Num, Length: r.Ran, CutShort: r.State != history.Succeeded}
				runs[r.UID] = append(runs[r.UID], run)
			}
		}
		return ago < faded || read < plenty
	})
	for uid, latest := range runs {
		slices.Reverse(latest)
		past.Enrol(uid, now).Remember(latest...)
	}
	for _, o := range history.ReadOutside(dir, wall.Add(-faded)) {
		length := o.To.Sub(o.From)
		past.Enrol(o.UID, now).Used += state.Faded(o.GPUTime.Hours()/length.Hours(), length, wall.Sub(o.To))
	}
	return past
}
