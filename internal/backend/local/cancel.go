package local

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"time"

	"gpurun/internal/job"
	"gpurun/internal/pool/history"
	"gpurun/internal/pool/queue"
	"gpurun/internal/pool/state"
	"gpurun/internal/view/display"
)

var errTryAgain = fmt.Errorf("%w; try again", queue.ErrNoAnswer)

func (b *Backend) cancel(j *state.Job, grace time.Duration) (string, error) {
	reply, err := b.askToEnd(j.Key, grace)
	if errors.Is(err, queue.ErrNoKeeper) {
		return b.cancelOrphan(j, grace)
	}
	return reply, err
}

func (b *Backend) askToEnd(key state.Key, grace time.Duration) (string, error) {
	reply, err := b.Queue.Ask(key, job.VerbCancel, "", askPatience, true)
	// Apart, since a keeper of the first release can do only the first.
	if err == nil && grace != job.Unset {
		if reply, err = b.Queue.Ask(key, job.VerbHurry, strconv.FormatInt(int64(grace), 10), askPatience, true); errors.Is(err, queue.ErrNoKeeper) {
			err = nil // it has ended
		} else if err != nil {
			err = fmt.Errorf("it is cancelled, but keeps its grace period: %w", err)
		}
	}
	return reply, err
}

// askAnyKeeper keeps --restore from giving the job a new keeper until unlock is called.
// The error is ErrNoKeeper only if none lives. One that has no doorbell is either
// leaving the job for --restore, or has lost its files and will be back.
func (b *Backend) askAnyKeeper(key state.Key, grace time.Duration) (unlock func(), reply string, err error) {
	if unlock, err = b.Store.Lock(restoreLock); err != nil {
		unlock = func() {} // then nothing can be restored either
	}
	id, run := key.Split()
	for deadline := time.Now().Add(askPatience); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		kept := run == 0 && b.Store.Pending(id) && keptDirectories()[realDir(b.Store, id)] ||
			!slices.Contains(b.stranded, id) && b.Queue.Kept(key) // which is too slow for all that a reboot leaves
		if reply, err = b.askToEnd(key, grace); !kept || !errors.Is(err, queue.ErrNoKeeper) {
			return unlock, reply, err
		}
	}
	return unlock, "", errTryAgain
}

func (b *Backend) cancelStranded(key state.Key, grace time.Duration) (string, error) {
	unlock, reply, err := b.askAnyKeeper(key, grace)
	defer unlock()
	if !errors.Is(err, queue.ErrNoKeeper) {
		return reply, err
	}
	if id, _ := key.Split(); !b.Store.Pending(id) {
		return "", errors.New("it has just ended; see gpurun --history")
	}
	return "", b.abandon(key, job.Cancel(afterCrash))
}

// cancelOrphan stops a job whose keeper is gone, and returns when its processes are.
func (b *Backend) cancelOrphan(j *state.Job, grace time.Duration) (string, error) {
	unlock, reply, err := b.askAnyKeeper(j.Key, grace)
	defer unlock()
	if !errors.Is(err, queue.ErrNoKeeper) {
		return reply, err
	}
	s, err := b.Queue.Insist(func(tx *queue.Tx) error {
		if entry := tx.Job(j.Key); entry != nil {
			entry.Cancelled = "by " + display.LocalUser(os.Geteuid())
		}
		return nil
	})
	if err != nil {
		return "", err
	}
	id, _ := j.Key.Split()
	spec, err := b.Store.Spec(id)
	if err != nil || j.UID != os.Geteuid() {
		spec = job.NewSpec()
	}
	if grace != job.Unset {
		spec.Grace = min(grace, spec.GraceFor(job.Cancelled))
	}
	listed := s.Job(j.Key) != nil
	if err := b.barRestore(j, spec, listed); err != nil {
		return "", err
	}
	unlock()
	if j.Sweep != nil {
		if !listed {
			s = b.state
		}
		if err := b.cancelRuns(j.Key, s, grace); listed || err != nil {
			return "", err
		}
	} else if _, left, _ := ownOrphans(b.Store, j); listed || len(left) > 0 {
		return "a server that it started, such as tmux, may hold on to its GPUs until gpurun --release", stopOrphan(b.Store, j, spec)
	}
	if _, ended := b.Queue.Ended(j.Key); !ended {
		return "", errTryAgain // it has lost its files, and may be in a container that we cannot see into
	}
	return "", nil
}

// barRestore sees to it that --restore does not bring back a job that has no keeper.
// One that is listed in the state gets its line in the history from there.
func (b *Backend) barRestore(j *state.Job, spec *job.Spec, listed bool) error {
	switch id, run := j.Key.Split(); {
	case !listed && j.UID != os.Geteuid():
		if record, ended := b.Queue.Ended(j.Key); !ended || record.State == history.Lost {
			return errors.New("it has just been cut off, and only its owner can keep --restore from bringing it back")
		}
	case !spec.Detached:
	case !listed && run == 0 && b.Store.Pending(id) && !hasEnded(b.Store, b.Queue, id):
		return b.abandon(j.Key, job.Cancel(afterCrash))
	case markEnded(b.Store, id, run) != nil:
		return b.Queue.Witness(witnessName(j.Key, spec.Submitted, endedName))
	}
	return nil
}

func (b *Backend) cancelRuns(sweep state.Key, s *state.State, grace time.Duration) (err error) {
	for _, run := range s.Jobs {
		if run.Key.Sweep() == sweep {
			_, runErr := b.cancel(run, grace)
			err = errors.Join(err, runErr)
		}
	}
	return err
}
