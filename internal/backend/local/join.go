package local

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"gpurun/internal/data/history"
	"gpurun/internal/data/state"
	"gpurun/internal/gpu"
	"gpurun/internal/gpu/checkpoint"
	"gpurun/internal/gpu/mps"
	"gpurun/internal/job"
	"gpurun/internal/pool/queue"
	"gpurun/internal/sys/sandbox"
	"gpurun/internal/text/display"
	"gpurun/internal/user/private"
)

// A submission is a job on its way into the queue.
type submission struct {
	*keeper
	began       time.Time
	notices     []string
	shareNotice string
	surveys     int
	driverErr   error
	floor       int64 // its id must be above this
	ended       map[state.Key]history.Line
}

func (k *keeper) refuse(err error) {
	k.refusal = err
	k.Send(job.Stop{Outcome: job.Refuse(err)})
}

func (k *keeper) submit() {
	s := &submission{keeper: k, began: time.Now(), ended: map[state.Key]history.Line{}}
	if k.Spec.Submitted == 0 {
		k.Spec.Submitted = s.began.UnixMilli()
	}
	if k.Spec.AutoMemory && k.sweep == nil {
		k.peak = k.recentPeak()
	}
	switch err := s.checkMachine(); {
	case err != nil:
		k.refuse(err)
	case k.Spec.Num == 0 || k.queue.View() == "":
		s.join()
	default:
		s.survey()
	}
}

// checkMachine reads the policy, and sees that the programs that the job needs
// are there.
func (s *submission) checkMachine() error {
	policy, err := s.queue.ReadPolicy()
	if err != nil && !policy.Trusted {
		s.queue.Warn(err.Error()) // anybody's slip must not stop everybody's work
		err = nil
	}
	if err == nil && s.Spec.ID == 0 {
		s.notices, err = obey(&s.Spec, policy)
	}
	if err == nil && s.Spec.MPS {
		err = mps.Available()
	}
	if err == nil && s.Spec.Checkpoint {
		err = checkpoint.Available()
	}
	return err
}

// survey asks the driver before the job joins. Until it has answered, the queue is its own.
func (s *submission) survey() {
	s.surveys++
	var since state.Time
	timers := []*time.Timer{s.After(3*time.Second, func() { s.note("waiting for the GPU driver to answer") })}
	if s.Spec.MaxWait != job.Unset {
		since = queue.Now() // it must not give up over a process that has just gone
	}
	if s.Spec.MaxWait > 0 {
		timers = append(timers, s.After(s.Spec.MaxWait, func() {
			if s.member == nil {
				s.Send(job.Stop{Outcome: job.GiveUp("gave up waiting: the GPU driver has not answered")})
			}
		}))
	}
	go func() {
		err := sandbox.Blame(s.queue.Survey(since))
		for _, timer := range timers {
			timer.Stop()
		}
		s.Post(func() {
			switch {
			case err == nil || errors.Is(err, gpu.ErrNoDriver) && s.queue.View() == "": // a declared pool will do
				if sandbox.Blamed(err) {
					s.notices = append(s.notices, "warning: "+err.Error())
				}
			case s.Spec.Detached && !sandbox.Blamed(err):
				s.driverErr, s.notices = err, append(s.notices,
					"warning: "+err.Error()+"; the job waits until the driver answers")
			default:
				s.refuse(err)
			}
			s.join()
		})
	}()
}

func (s *submission) join() {
	if s.Phase >= job.Ended {
		return
	}
	info := s.Spec.Info().Pack()
	member, err := s.queue.Join(s.floor, s.serve, func(tx *queue.Tx) (*state.Job, error) {
		entry, err := s.entry(tx)
		if err == nil {
			entry.Info = info
		}
		return entry, err
	})
	var gone *goneError
	switch {
	case err == nil:
		s.enter(member)
	case errors.Is(err, errUnsurveyed):
		s.survey()
	case errors.As(err, &gone):
		line, found := s.queue.Ended(gone.key) // too slow to do under the lock
		if found {
			s.ended[gone.key] = line
			s.join()
		} else {
			s.refuse(err)
		}
	case !queue.Busy(err):
		s.refuse(err)
	case s.Spec.MaxWait != job.Unset && time.Since(s.began) >= max(s.Spec.MaxWait, 3*queue.LockWait): // even --no-wait allows for a crowd at the lock
		s.queue.Complain(err)
		s.Send(job.Stop{Outcome: job.GiveUp("gave up waiting: " + err.Error())})
	default:
		s.queue.Complain(err)
		s.After(0, s.join)
	}
}

func (s *submission) enter(member *queue.Member) {
	if id, _ := member.Job.Key.Split(); s.Spec.Detached && s.Spec.ID == 0 && s.taken(id) {
		// The pool has forgotten its ids, and this one names an older job's files.
		member.Withdraw("was withdrawn")
		ids, _ := s.home.IDs() // with no home there are none
		s.floor = slices.Max(append(ids, id))
		s.join()
		return
	}
	if s.Spec.Detached && s.Spec.ID == 0 {
		s.warnOfSurprises(member)
	}
	for _, notice := range append(s.notices, s.shareNotice) {
		if notice != "" {
			s.note("%s", notice)
		}
	}
	s.becomeMember(member)
}

// taken reports whether an id still names an older job of the user's.
func (s *submission) taken(id int64) bool {
	return hasRecord(s.queue, id) || s.home.Has(id, private.SpecName)
}

// warnOfSurprises tells one who is about to walk away what they would find too late.
func (s *submission) warnOfSurprises(member *queue.Member) {
	j := member.Job
	if j.DependencyFailed != "" {
		s.note("warning: job %s will not run: %s", j.Key, display.Text(j.DependencyFailed))
	}
	if from := member.State.Job(j.From); from != nil && from.Phase == state.Reserved && !from.Booked && j.Num != 0 {
		s.note("warning: a detached job does not use your reservation; to free its GPUs, use gpurun --cancel %s", from.Key)
	}
}

// becomeMember makes the member the keeper's own.
func (k *keeper) becomeMember(member *queue.Member) {
	k.Key = member.Job.Key
	if k.Kind != job.Run {
		k.home.id, _ = k.Key.Split()
	}
	restored := k.record != nil && k.Kind != job.Run
	if k.joined != nil {
		if err := k.joined(member.Job); err != nil {
			member.Withdraw("could not be stored")
			k.refuse(err)
			return
		}
	}
	k.member, k.Wake, k.Attend = member, member.Wake(), member.Attend
	if restored {
		k.writeRecord()
	}
	if member.Job.Parent != "" {
		k.Stood = k.stood
	}
	if !k.Spec.Reserve {
		k.home.furnish()
	}
	if !k.Spec.Detached && !k.Spec.Reserve {
		k.saveSpec()
	}
	if k.sweep != nil {
		k.sweep.begin()
	}
	if k.standAside() {
		member.Sync()
	}
	k.beginWait()
}

// entry makes the job's entry, under the lock.
func (s *submission) entry(tx *queue.Tx) (*state.Job, error) {
	if s.surveys > 0 && s.surveys < 3 && s.driverErr == nil && len(tx.GPUs) == 0 {
		return nil, errUnsurveyed
	}
	if s.Spec.AutoMemory {
		s.shareNotice = s.chooseShare(tx.State)
	}
	need, err := s.need(tx)
	if err != nil {
		return nil, err
	}
	entry := &state.Job{UID: os.Geteuid(), At: tx.Now, Need: need}
	entry.PausedByUser, entry.Ran = s.Spec.PausedByUser, s.Standing(s.Now()).Counted
	if s.Spec.ID+s.Spec.Preset != 0 {
		entry.Key = state.NewKey(s.Spec.ID+s.Spec.Preset, 0)
		tx.KnowID(s.Spec.ID + s.Spec.Preset)
		if tx.Job(entry.Key) != nil {
			return nil, fmt.Errorf("there is a job %s in the queue already", entry.Key)
		}
	}
	if s.sweep != nil {
		entry.Sweep = new(s.sweep.tally)
	}
	for _, key := range slices.Concat(s.Spec.After, s.Spec.AfterAny) {
		mustSucceed, toCome := slices.Contains(s.Spec.After, key), tx.Job(key) != nil || tx.Job(key.Sweep()) != nil
		record, hasEnded := s.ended[key]
		switch {
		case toCome && mustSucceed:
			entry.After = append(entry.After, key)
		case toCome:
			entry.AfterAny = append(entry.AfterAny, key)
		case !hasEnded:
			return nil, &goneError{key}
		case mustSucceed && job.Failure(record) != "":
			entry.DependencyFailed = state.DependencyFailure(key, job.Failure(record))
		}
	}
	return entry, nil
}

// need is what the job asks of the pool. One that is restored before the driver
// is up asks for the same GPUs as before, since none can be looked up yet.
func (s *submission) need(tx *queue.Tx) (state.Need, error) {
	admitted, err := admit(s.queue, tx.State, &s.Spec, s.driverErr)
	if err == nil {
		s.limiter = admitted.Limiter
		return *admitted.Need, nil
	}
	if s.driverErr == nil || s.record == nil || s.record.Entry.View == "" {
		return state.Need{}, err
	}
	need := s.record.Entry.Need
	need.View, need.Priority, need.Limit = s.queue.View(), s.Spec.Priority, s.Spec.Limit
	need.From, need.Over, need.After, need.AfterAny = "", nil, nil, nil
	return need, nil
}

var errUnsurveyed = errors.New("the state was lost after the driver had been asked")

// goneError says that a dependency is not in the queue.
type goneError struct{ key state.Key }

func (e *goneError) Error() string {
	return fmt.Sprintf("there is no job %s to wait for; see gpurun --status and --history", e.key)
}
