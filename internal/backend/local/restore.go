package local

import (
	"fmt"
	"os"
	"slices"
	"time"

	"gpurun/internal/pool/history"
	"gpurun/internal/pool/queue"
	"gpurun/internal/pool/state"
	"gpurun/internal/user/private"
)

// Stranded lists the user's detached jobs that neither ended nor are in the
// queue, as a crash or a reboot leaves them.
func Stranded(store *private.Store, q *queue.Queue, s *state.State) []int64 {
	live := make(map[int64]bool, len(s.Jobs))
	for _, j := range s.Jobs {
		if id, _ := j.Key.Split(); j.UID == os.Geteuid() {
			live[id] = true
		}
	}
	return slices.DeleteFunc(store.PendingIDs(), func(id int64) bool {
		return live[id] || q.Alive(state.NewKey(id, 0)) || !store.Pending(id) || len(orphans(loadTrace(store, state.NewKey(id, 0)))) > 0
	})
}

// InOrder sorts stranded jobs as the queue would have served them, since the
// first to be restored takes the idle GPUs. A job comes after its dependencies.
func InOrder(store *private.Store, ids []int64) (ordered []int64) {
	specs, rank := map[int64]*Spec{}, map[int64][]int{}
	for _, id := range ids {
		spec, err := LoadSpec(store, id)
		if err != nil {
			spec = NewSpec() // Restore says what is wrong
		}
		specs[id], rank[id] = spec, []int{0, 1, -spec.Priority}
		if spec.Preemptible {
			rank[id][0] = 1
		}
		if store.Has(id, startedName) {
			rank[id][1] = 0
		}
	}
	left := slices.SortedStableFunc(slices.Values(ids), func(a, b int64) int { return slices.Compare(rank[a], rank[b]) })
	free := func(id int64) bool {
		return !slices.ContainsFunc(slices.Concat(specs[id].After, specs[id].AfterAny), func(key state.Key) bool {
			dependency, _ := key.Split()
			return specs[dependency] != nil
		})
	}
	for len(left) > 0 {
		i := max(slices.IndexFunc(left, free), 0)
		delete(specs, left[i])
		ordered = append(ordered, left[i])
		left = slices.Delete(left, i, i+1)
	}
	return ordered
}

// Restore queues a stranded job again, or records it as lost, and says which.
func Restore(store *private.Store, q *queue.Queue, id int64, tell func(string)) (string, error) {
	spec, err := LoadSpec(store, id)
	if err != nil {
		return "", err
	}
	plan, err := spec.Plan()
	if err != nil {
		return "", err
	}
	spec.ID, spec.Borrow, spec.MaxWait = id, "", Unset
	words := fmt.Sprintf("job %d is queued again", id)
	switch {
	case plan != nil:
		runs, tally := unfinished(q, spec, plan)
		if len(runs) == 0 {
			record := strandedRecord(spec, history.Succeeded, "")
			record.Runs, record.RunsFailed, record.ExitCode = tally.Total, tally.Failed, new(0)
			if record.RunsFailed > 0 {
				record.State, record.ExitCode = history.Failed, new(1)
			}
			return fmt.Sprintf("job %d had no runs left", id), settle(store, q, record)
		}
		words += fmt.Sprintf(", with the %d runs that had not finished", len(runs))
	case !store.Has(id, startedName):
	case spec.Preemptible || store.Has(id, stopName+resumableSuffix):
		spec.Attempts++
		words += ", to resume"
	case spec.Retried < spec.Retry:
		spec.Attempts++
		spec.Retried++
		words += fmt.Sprintf(", for retry %d of %d", spec.Retried, spec.Retry)
	default:
		return fmt.Sprintf("job %d was running, and is lost; start it over with gpurun --rerun %[1]d", id), Abandon(store, q, id, history.Lost)
	}
	_, err = Detach(spec, tell)
	return words, err
}

// Abandon ends a stranded job with a line in the history, unless it has that line already.
func Abandon(store *private.Store, q *queue.Queue, id int64, outcome string) error {
	spec, err := LoadSpec(store, id)
	if last, found := q.Ended(state.NewKey(id, 0)); err != nil || found && last.State == outcome {
		return store.SetPending(id, false)
	}
	spec.ID = id
	record := strandedRecord(spec, outcome, "after a crash or a reboot")
	if t := loadTrace(store, state.NewKey(id, 0)); t != nil {
		record.Started, record.PID = time.UnixMilli(t.Job.Task.Started), t.Job.Task.PID
	}
	return settle(store, q, record)
}

func strandedRecord(spec *Spec, outcome, reason string) history.Record {
	entry := &state.Job{Key: state.NewKey(spec.ID, 0), UID: os.Geteuid(), Info: spec.Info().Pack()}
	if entry.Num, entry.Priority = spec.Num, spec.Priority; entry.Num < 0 {
		entry.Num = max(len(spec.Force), 1)
	}
	return queue.RecordOf(new(state.State), entry, outcome, reason)
}

func settle(store *private.Store, q *queue.Queue, record history.Record) error {
	if err := q.Record(record); err != nil {
		return err
	}
	return store.SetPending(record.ID, false)
}
