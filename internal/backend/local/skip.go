package local

import (
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"

	"gpurun/internal/job"
	"gpurun/internal/pool/history"
	"gpurun/internal/pool/queue"
	"gpurun/internal/pool/state"
)

// cancelRun cancels a run that had not started when it was asked for.
func (s *sweeper) cancelRun(number string, o job.Outcome) error {
	run, _ := strconv.ParseInt(number, 10, 64)
	if r := s.runnerOf(run); r != nil {
		r.stop(o, false)
		return nil
	}
	trouble, refusal := s.skip(number, o)
	if trouble != "" {
		return errors.New(trouble)
	}
	return refusal
}

// skip cancels all the runs, in one change of the state, or none if one is not waiting.
func (s *sweeper) skip(numbers string, o job.Outcome) (trouble string, refusal error) {
	var runs []int64
	for number := range strings.FieldsSeq(numbers) {
		run, _ := strconv.ParseInt(number, 10, 64)
		runs = append(runs, run)
	}
	slices.Sort(runs)
	left := slices.DeleteFunc(slices.Clone(s.todo), func(run int64) bool {
		_, named := slices.BinarySearch(runs, run)
		return named
	})
	if len(runs) == 0 || len(left)+len(runs) != len(s.todo) {
		return "", errors.New("that run is not waiting; see gpurun --status and --history")
	}
	s.todo = left
	records := make([]history.Record, len(runs))
	for i, run := range runs {
		spec := s.runSpec(run)
		entry := &state.Job{Key: state.NewKey(spec.ID, run), UID: os.Geteuid(), Need: s.member.Job.Need, Info: spec.Info().Pack()}
		records[i] = queue.RecordOf(s.member.State, entry, o.State(), o.Reason)
		records[i].ExitCode = &o.Code
		s.countFailure(history.Record{Run: run, State: records[i].State, ExitCode: &o.Code})
		if err := s.queue.Record(records[i]); err != nil {
			trouble = err.Error()
		}
	}
	if h := s.home; s.Spec.Detached {
		h.marks.try(homePatience/2, func() error { return markSkipped(h.Store, h.id, runs) }) // the history has them too
	}
	s.member.Change(func(tx *queue.Tx, own *state.Job) {
		if own.Sweep != nil {
			own.Sweep.Failed += int64(len(runs))
		}
		for _, record := range records {
			tx.Announce(state.NewKey(record.ID, record.Run), job.Failure(record))
		}
	})
	return trouble, nil
}
