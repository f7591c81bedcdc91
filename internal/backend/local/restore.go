package local

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"gpurun/internal/data/history"
	"gpurun/internal/data/state"
	"gpurun/internal/job"
	"gpurun/internal/pool/queue"
	"gpurun/internal/pool/record"
	"gpurun/internal/pool/sched"
	"gpurun/internal/user/private"
)

// unlisted is the user's jobs that have not ended and are not in the state.
type unlisted struct {
	stranded   []finding // as a crash or a reboot leaves them. Their records are closed
	returning  []finding // they have keepers, which are putting them back, or tasks that live on
	unrecorded []int64   // the home says that they have not ended, and they have no record
	ended      []int64   // they have verdicts, but the caller is to close them
}

// findUnlisted goes through the user's records. With closing, it also has the
// verdicts entered that no keeper is left to enter.
func findUnlisted(store *private.Store, q *queue.Queue, s *state.State, closing bool) (u unlisted) {
	seen := make(map[int64]bool, len(s.Jobs))
	for _, j := range s.Jobs {
		if id, _ := j.Key.Split(); j.UID == os.Geteuid() {
			seen[id] = true
		}
	}
	importReleased(store, q, seen)
	// In this order, since a job gets its record first and loses it last.
	unfinished := store.UnfinishedIDs()
	dir, err := q.Lasting()
	if err != nil {
		return u
	}
	for _, id := range record.IDs(dir, os.Geteuid()) {
		if !seen[id] {
			seen[id] = u.sort(store, q, s, id, closing)
		}
	}
	u.unrecorded = slices.DeleteFunc(unfinished, func(id int64) bool {
		return seen[id] || q.Alive(state.NewKey(id, 0)) || !store.Unfinished(id) || hasRecord(q, id)
	})
	return u
}

func hasRecord(q *queue.Queue, id int64) bool {
	r, err := openRecord(q, os.Geteuid(), id)
	if err == nil {
		r.Close()
	}
	return err == nil
}

// sort reports whether the job has a record that can be read.
func (u *unlisted) sort(store *private.Store, q *queue.Queue, s *state.State, id int64, closing bool) bool {
	r, err := openRecord(q, os.Geteuid(), id)
	if errors.Is(err, record.ErrDamaged) {
		dropDamaged(q, id, time.Hour)
	}
	if err != nil {
		return false
	}
	defer r.Close()
	// One that another home has, as in a container, is not ours to judge.
	if root, _ := store.Root(); r.Home != "" && r.Home != root {
		return false
	}
	f := examine(r, 0)
	if r.AnyKept() {
		renumbered := slices.ContainsFunc(s.Jobs, func(j *state.Job) bool { return j.At == f.At && j.UID == os.Geteuid() })
		if f.Stage != job.Over && r.Kept(0) && !renumbered {
			u.returning = append(u.returning, f)
		}
		return true
	}
	_, known := f.verdict()
	switch {
	case known && !closing:
		u.ended = append(u.ended, id)
	case known:
		closeUnkept(store, q, r)
	case anySurvive(r):
		u.returning = append(u.returning, f)
	case r.Spec.Detached && !q.Alive(f.key()):
		u.stranded = append(u.stranded, f)
	}
	return true
}

func anySurvive(r *record.Record) bool {
	for run, slot := range r.Runs() {
		if len((finding{slot, r, run}).survivors()) > 0 {
			return true
		}
	}
	return len(examine(r, 0).survivors()) > 0
}

// closeUnkept looks again once it has the lock. What fails is left for the next to find it.
func closeUnkept(store *private.Store, q *queue.Queue, r *record.Record) {
	if r.Lock(0) != nil || r.Removed() || anySurvive(r) {
		return
	}
	if ended, known := examine(r, 0).verdict(); known {
		_ = ended.close(q, store)
	}
}

// dropDamaged removes a record that cannot be read, unless it is so new that it may still be being written.
func dropDamaged(q *queue.Queue, id int64, age time.Duration) {
	if hasRecord(q, id) {
		return
	}
	dir, _ := q.Lasting() // it has just been opened
	name := record.Name(os.Geteuid(), id)
	if info, err := os.Lstat(dir.PinnedPath(name)); err == nil && time.Since(info.ModTime()) > age {
		_ = dir.Remove(name) // or the next to find it does
	}
}

// Stranded counts the user's detached jobs that a crash or a reboot has cut off.
func Stranded(store *private.Store, q *queue.Queue, s *state.State) int {
	resumeStops(q, s)
	u := findUnlisted(store, q, s, true)
	return len(u.stranded) + len(u.unrecorded)
}

// resumeStops gives a new keeper to each of the user's jobs that has lost both its processes in the middle of a stop.
func resumeStops(q *queue.Queue, s *state.State) {
	for _, j := range s.Jobs {
		if j.UID != os.Geteuid() || !j.Holds() {
			continue
		}
		id, run := j.Key.Split()
		r, err := openRecord(q, j.UID, id)
		if err != nil {
			continue
		}
		f := examine(r, run)
		abandoned := f.Stage == job.Started && f.Outcome.Cause != job.Exited && !r.Kept(run) && len(f.survivors()) > 0
		r.Close()
		if abandoned {
			_, _, _ = startKeeper(commission{Adopt: j.Key, Intent: toTend}, nil, func(string) {}) // or --cancel says why not
		}
	}
}

// LockRevival has a user's --restores and --reruns take turns. Otherwise one could queue work that
// another is bringing back, or put a job before one that it is to follow.
func (b *Backend) LockRevival() (unlock func(), err error) { return b.Store.Lock("restoring") }

// Restore queues each stranded job again, or records it as lost, and tells which.
func (b *Backend) Restore(tell func(words string, err error), say func(string)) error {
	unlock, err := b.LockRevival()
	if err != nil {
		return err
	}
	defer unlock()
	s, err := b.Queue.Insist(nil)
	if err != nil {
		return err
	}
	resumeStops(b.Queue, s)
	u := findUnlisted(b.Store, b.Queue, s, false)
	later := notYetRestorable(b.Queue, s)
	for _, words := range later {
		tell(words, nil)
	}
	if len(later)+len(u.stranded)+len(u.unrecorded)+len(u.ended) == 0 {
		tell("there is nothing to restore", nil)
	}
	for _, id := range u.unrecorded {
		tell(b.giveUpUnrecorded(id))
	}
	for _, id := range u.ended {
		b.restore(state.NewKey(id, 0), tell, say)
	}
	var entries []*state.Job
	for _, f := range u.stranded {
		entry := &state.Job{Key: f.key(), Need: f.record.Spec.Need}
		entry.AtFront = f.Stage != job.Queued && f.kind() != job.Sweep
		if spec, err := b.Store.Spec(f.record.ID()); err == nil {
			entry.Need = spec.Need // as amended
		}
		if err := checkSandbox(entry.Num != 0, say); err != nil {
			tell("", fmt.Errorf("job %s is not restored: %w", entry.Key, err))
			continue
		}
		entries = append(entries, entry)
	}
	for _, entry := range sched.Reorder(entries) {
		b.restore(entry.Key, tell, say)
	}
	return nil
}

func (b *Backend) restore(key state.Key, tell func(words string, err error), say func(string)) {
	_, words, err := startKeeper(commission{Adopt: key, Intent: toRestore}, nil, say)
	switch {
	case errors.Is(err, record.ErrKept): // somebody else has seen to it
	case err != nil:
		tell("", fmt.Errorf("job %s is not restored: %w; try again, or drop it with gpurun --cancel %[1]s", key, err))
	case words != "":
		tell(words, nil)
	}
}

// giveUpUnrecorded never starts the job, since nothing tells whether it has run.
func (b *Backend) giveUpUnrecorded(id int64) (words string, err error) {
	key := state.NewKey(id, 0)
	words = fmt.Sprintf("job %d has no record in %s, so gpurun cannot tell whether it ran; start it over with "+
		"gpurun --rerun %[1]d", id, b.Queue.Paths.Lasting)
	if spec, err := b.Store.Spec(id); err == nil {
		last := lastLine(b.Queue, key, spec)
		if final(last) {
			words = fmt.Sprintf("job %d had ended, and is not run again; see gpurun --history %[1]d", id)
		}
		if last.State == "" {
			line := queue.LineOf(new(state.State), entryOf(key, spec), history.Lost, "its record is gone")
			if err := b.Queue.Enter(spec.Public(line)); err != nil {
				return "", err
			}
		}
	}
	return words, b.Store.SetUnfinished(id, false)
}

// entryOf stands for the entry of a job of which only the spec is left.
func entryOf(key state.Key, spec *job.Spec) *state.Job {
	entry := &state.Job{Key: key, UID: os.Geteuid(), Need: spec.Need, Info: spec.Info().Pack()}
	if entry.Num < 0 {
		entry.Num = max(len(spec.Force), 1)
	}
	return entry
}

// Supersede sees to it that --restore does not run a job for which a rerun has been queued.
func (b *Backend) Supersede(id int64) error {
	if !b.Store.Unfinished(id) {
		return nil
	}
	var err error
	if hasRecord(b.Queue, id) {
		_, _, err = startKeeper(commission{Adopt: state.NewKey(id, 0), Intent: toSupersede}, nil, func(string) {})
	}
	if errors.Is(err, record.ErrKept) {
		return nil // it has ended, and its keeper is closing the record
	}
	return errors.Join(err, b.Store.SetUnfinished(id, false))
}
