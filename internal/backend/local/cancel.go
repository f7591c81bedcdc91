package local

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"
	"time"

	"gpurun/internal/data/state"
	"gpurun/internal/job"
	"gpurun/internal/pool/queue"
	"gpurun/internal/pool/record"
	"gpurun/internal/sys/proc"
	"gpurun/internal/text/display"
)

var (
	errTryAgain  = fmt.Errorf("%w; try again", queue.ErrNoAnswer)
	errJustEnded = errors.New("it has just ended; see gpurun --history")
)

// reach puts a request to a job's keeper, and finds the job one if it has none.
// A job that is cancelled may need none, and then there is no reply.
func (b *Backend) reach(key state.Key, uid int, action job.Action, timeout time.Duration) (string, error) {
	order := commission{Adopt: key, Intent: toTend}
	if action.Verb == job.VerbCancel {
		order.Intent, order.Reason = toCancel, "by "+display.User(os.Geteuid())
	}
	adopted := false
	// A keeper that has no doorbell is taking over, is leaving, or has lost its files and will be back.
	for deadline := time.Now().Add(askTimeout); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		reply, err := b.Queue.Ask(key, action, timeout)
		switch {
		case !errors.Is(err, queue.ErrNoKeeper):
			return reply, err
		case adopted && order.Intent == toCancel:
			return "", nil
		case adopted:
			return "", errJustEnded
		}
		err = b.adopt(order, uid)
		if err != nil && !errors.Is(err, record.ErrKept) {
			return "", err
		}
		adopted = err == nil
	}
	return "", errTryAgain
}

// adopt starts a keeper for a job that has none. For root, that is one of the job's own user.
func (b *Backend) adopt(order commission, uid int) error {
	id, run := order.Adopt.Split()
	if uid == os.Geteuid() {
		importJob(b.Store, b.Queue, id)
	}
	r, err := openRecord(b.Queue, uid, id)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, record.ErrDamaged) {
		return b.adoptUnrecorded(order, uid)
	}
	if err != nil {
		return err
	}
	defer r.Close()
	if r.Kept(run) {
		return record.ErrKept
	}
	var as *syscall.Credential
	if info, err := r.File().Stat(); err == nil && uid != os.Geteuid() {
		order.ByRoot = true
		as = &syscall.Credential{Uid: uint32(uid), Gid: info.Sys().(*syscall.Stat_t).Gid}
	}
	_, _, err = startKeeper(order, as, func(string) {})
	return err
}

// adoptUnrecorded can only cancel the job. It leaves a record that says so, should a keeper come back.
func (b *Backend) adoptUnrecorded(order commission, uid int) error {
	id, run := order.Adopt.Split()
	if line, found := b.Queue.Ended(order.Adopt); found && final(line) {
		return errJustEnded
	}
	spec, err := b.Store.Spec(id)
	dir, dirErr := b.Queue.Lasting()
	if order.Intent != toCancel || uid != os.Geteuid() || run > 0 || dirErr != nil || !b.Store.Unfinished(id) {
		return errors.New("its gpurun process is gone, and so is its record; signal its task by hand, or use --release")
	}
	if err != nil {
		return b.Store.SetUnfinished(id, false)
	}
	root, _ := b.Store.Root() // it has the spec
	header := headerOf(entryOf(order.Adopt, spec), *spec, root)
	header.Tombstone = proc.BootID()
	life := record.Life{Standing: job.Standing{Stage: job.Over, Outcome: job.Cancel(order.Reason)}, Written: time.Now()}
	dropDamaged(b.Queue, id, time.Second)
	r, err := record.Draft{Header: header, Life: life}.Create(dir)
	if errors.Is(err, fs.ErrExist) {
		return record.ErrKept // its keeper has just put it back
	}
	if err != nil {
		return err
	}
	defer r.Close()
	return examine(r, 0).close(b.Queue, b.Store)
}

// cancel also cancels the runs of a sweep whose keeper is gone, which have keepers of their own.
func (b *Backend) cancel(key state.Key, uid int, action job.Action) (string, error) {
	reply, err := b.reach(key, uid, action, askTimeout)
	if errors.Is(err, errJustEnded) && b.state.Job(key) != nil {
		return "", nil
	}
	if j := b.state.Job(key); err != nil || reply != "" || j == nil || j.Sweep == nil || b.Queue.Alive(key) {
		return reply, err
	}
	s, err := b.Queue.Insist(func(tx *queue.Tx) error {
		if entry := tx.Job(key); entry != nil && entry.Sweep != nil {
			entry.Cancelled = "by " + display.LocalUser(os.Geteuid())
		}
		return nil
	})
	if err != nil {
		return "", err
	}
	for _, run := range s.Jobs {
		if run.Key.Sweep() != key {
			continue
		}
		if _, runErr := b.reach(run.Key, uid, action, askTimeout); !errors.Is(runErr, errJustEnded) {
			err = errors.Join(err, runErr)
		}
	}
	return "", err
}
