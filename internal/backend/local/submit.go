package local

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"gpurun/internal/gpu"
	"gpurun/internal/gpu/checkpoint"
	"gpurun/internal/gpu/mps"
	"gpurun/internal/pool/history"
	"gpurun/internal/pool/queue"
	"gpurun/internal/pool/state"
	"gpurun/internal/view/display"
)

// submit puts the job in the queue, with an id above floor. It returns an
// ending if the user gives up before that.
func (j *job) submit(floor int64) (*ending, error) {
	spec := j.spec
	notices, err := j.checkMachine()
	if err != nil {
		return nil, err
	}
	if end, err := j.survey(); end != nil || err != nil {
		return end, err
	}
	if spec.Submitted == 0 {
		spec.Submitted = time.Now().UnixMilli()
	}
	if j.plan != nil {
		j.countRuns()
	}
	info := spec.Info().Pack()
	ended := map[state.Key]history.Record{}
	j.signals = j.console.Signals()
	for began := time.Now(); ; {
		j.member, err = j.queue.Join(floor, func(tx *queue.Tx) (*state.Job, error) {
			entry, err := j.entry(tx, ended)
			if err == nil {
				entry.Info = info
			}
			return entry, err
		})
		var gone *goneError
		switch {
		case err == nil:
			for _, notice := range notices {
				j.note("%s", notice)
			}
			return nil, nil
		case errors.As(err, &gone):
			record, found := j.queue.Ended(gone.key) // too slow to do under the lock
			if !found {
				return nil, err
			}
			ended[gone.key] = record
			continue
		case !queue.Busy(err):
			return nil, err
		}
		j.queue.Complain(err)
		// Even --no-wait allows for a crowd at the lock.
		if spec.MaxWait != Unset && time.Since(began) >= max(spec.MaxWait, 3*queue.LockWait) {
			j.console.Say("gave up waiting: " + err.Error())
			return &ending{state: history.Cancelled, code: ExitGaveUp}, nil
		}
		if end := j.pendingExit(); end != nil {
			return end, nil
		}
	}
}

// checkMachine reads the policy, and sees that the programs that the job needs
// are there.
func (j *job) checkMachine() (notices []string, err error) {
	policy, err := j.queue.ReadPolicy()
	if err != nil && !policy.Trusted {
		j.queue.Warn(err.Error()) // anybody's slip must not stop everybody's work
		err = nil
	}
	if err == nil && j.spec.ID == 0 {
		notices, err = j.spec.obey(policy)
	}
	if err == nil && j.spec.MPS {
		err = mps.Available()
	}
	if err == nil && j.spec.Checkpoint {
		err = checkpoint.Available()
	}
	return notices, err
}

// survey waits for the driver, unless the user gives up first.
func (j *job) survey() (*ending, error) {
	if j.spec.Num == 0 || j.queue.View() == "" {
		return nil, nil
	}
	surveyed := make(chan error, 1)
	var since state.Time
	var giveUp <-chan time.Time
	if j.spec.MaxWait != Unset {
		since = queue.Now() // it must not give up over a process that has just gone
	}
	if j.spec.MaxWait > 0 {
		giveUp = time.After(j.spec.MaxWait)
	}
	go func() { surveyed <- j.queue.Survey(since) }()
	for slow := time.After(3 * time.Second); ; {
		select {
		case err := <-surveyed:
			if errors.Is(err, gpu.ErrNoDriver) && j.queue.View() == "" {
				err = nil // a declared pool will do
			}
			return nil, err
		case <-giveUp:
			j.console.Say("gave up waiting: the GPU driver has not answered")
			return &ending{state: history.Cancelled, code: ExitGaveUp}, nil
		case <-slow:
			j.note("waiting for the GPU driver to answer")
		case sig := <-j.console.Signals():
			if end := exitFor(sig); end != nil {
				return end, nil
			}
		}
	}
}

// exitFor is what a signal does to a job that has no task.
func exitFor(sig os.Signal) *ending {
	switch sig {
	case syscall.SIGINT:
		return interrupted()
	case syscall.SIGTERM, syscall.SIGQUIT, syscall.SIGHUP:
		return cancelled(bySignal)
	case withSweep:
		return cancelled("with its sweep")
	}
	return nil
}

func (j *job) pendingExit() *ending {
	select {
	case sig := <-j.signals:
		return exitFor(sig)
	default:
		return nil
	}
}

// Info is what others may see of the job.
func (s *Spec) Info() state.Info {
	const most = 1024
	return state.Info{
		Name: strings.ToValidUTF8(s.Name[:min(len(s.Name), most)], "?"), Command: display.Mask(s.Args),
		Dir: strings.ToValidUTF8(s.Dir[:min(len(s.Dir), most)], "?"), Submitted: s.Submitted,
	}
}

// entry makes the job's entry, under the lock.
func (j *job) entry(tx *queue.Tx, ended map[state.Key]history.Record) (*state.Job, error) {
	admitted, err := admit(j.queue, tx.State, j.spec)
	if err != nil {
		return nil, err
	}
	j.limiter = admitted.limiter
	entry := &state.Job{UID: os.Geteuid(), At: tx.Now, Need: admitted.need}
	if j.spec.ID != 0 {
		entry.Key = state.NewKey(j.spec.ID, 0)
		tx.KnowID(j.spec.ID)
		if tx.Job(entry.Key) != nil {
			return nil, fmt.Errorf("there is a job %s in the queue already", entry.Key)
		}
	}
	if j.plan != nil {
		entry.Sweep = new(j.tally)
	}
	for _, key := range slices.Concat(j.spec.After, j.spec.AfterAny) {
		mustSucceed := slices.Contains(j.spec.After, key)
		record, hasEnded := ended[key]
		switch {
		case tx.Job(key) != nil && mustSucceed:
			entry.After = append(entry.After, key)
		case tx.Job(key) != nil:
			entry.AfterAny = append(entry.AfterAny, key)
		case !hasEnded:
			return nil, &goneError{key}
		case mustSucceed && queue.Failure(record) != "":
			entry.Doomed = state.Doom(key, queue.Failure(record))
		}
	}
	return entry, nil
}

// goneError says that a dependency is not in the queue.
type goneError struct{ key state.Key }

func (e *goneError) Error() string {
	if e.key.Sweep() != "" {
		return fmt.Sprintf("run %s has not started or does not exist; wait for its whole sweep, job %s", e.key, e.key.Sweep())
	}
	return fmt.Sprintf("there is no job %s to wait for; see gpurun --status and --history", e.key)
}
