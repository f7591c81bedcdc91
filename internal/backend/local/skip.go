package local

import (
	"errors"
	"os"
	"slices"
	"time"

	"gpurun/internal/data/history"
	"gpurun/internal/data/state"
	"gpurun/internal/job"
	"gpurun/internal/pool/queue"
	"gpurun/internal/pool/record"
)

// skip cancels runs that had not started when that was asked for. One that has since is stopped.
func (s *sweeper) skip(runs []int64, o job.Outcome) (trouble string, refusal error) {
	slices.Sort(runs)
	var waiting []int64
	s.todo = slices.DeleteFunc(s.todo, func(run int64) bool {
		_, named := slices.BinarySearch(runs, run)
		if named {
			waiting = append(waiting, run)
		}
		return named
	})
	found := len(waiting)
	for _, number := range runs {
		if r := s.runs[number]; r != nil {
			r.tell(job.Stop{Outcome: o})
			found++
		}
	}
	if found == 0 {
		return "", errors.New("that run is not waiting; see gpurun --status and --history")
	}
	if err := s.endWaiting(waiting, o); err != nil {
		trouble = err.Error()
	}
	return trouble, nil
}

// endWaiting takes one change of the state for all the runs.
func (s *sweeper) endWaiting(runs []int64, o job.Outcome) (err error) {
	id, _ := s.Key.Split()
	life := record.Life{Standing: job.Standing{Stage: job.Over, Outcome: o}, Written: time.Now()}
	entered := life
	entered.InHistory = true
	for _, run := range runs {
		spec := s.runSpec(run)
		entry := &state.Job{Key: state.NewKey(id, run), UID: os.Geteuid(), Need: s.member.Job.Need, Info: spec.Info().Pack()}
		line := queue.LineOf(s.member.State, entry, o.State(), o.Reason)
		line.ExitCode = &o.Code
		s.countFailure(history.Line{Run: run, State: line.State, ExitCode: &o.Code})
		failure := errors.Join(s.record.WriteLife(run, life), s.queue.Enter(spec.Public(line)))
		if failure == nil {
			failure = s.record.WriteLife(run, entered)
		}
		if failure != nil {
			err = failure
		}
	}
	if s.Spec.Detached {
		_ = s.record.Sync() // only a power cut could tell
	}
	s.member.Change(func(tx *queue.Tx, own *state.Job) {
		if own.Sweep != nil {
			own.Sweep.Failed += int64(len(runs))
		}
		for _, run := range runs {
			tx.Announce(state.NewKey(id, run), job.Failure(history.Line{State: o.State()}))
		}
	})
	return err
}
