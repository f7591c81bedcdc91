package local

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"gpurun/internal/data/state"
	"gpurun/internal/job"
	"gpurun/internal/pool/queue"
	"gpurun/internal/pool/sched"
	"gpurun/internal/text/display"
)

// wait is what a keeper knows of the time until it has GPUs.
type wait struct {
	began     time.Time
	overdue   bool
	rechecked bool // its dependencies on runs

	sched.Wait
	seen     *state.State // the state which that comes from
	looked   time.Time
	expected time.Time
	redraw   *time.Timer
}

func (k *keeper) beginWait() {
	k.wait = wait{began: time.Now()}
	if !k.Console.OnTerminal() { // there its place is kept up to date
		k.member.AllowDoze()
	}
	if k.Spec.MaxWait != job.Unset && k.Spec.Attempts == 0 {
		k.countMaxWait()
	}
	if !k.waited && !k.member.Job.Holds() && k.Kind != job.Run && !k.Spec.Reserve {
		k.waited = true
		k.rememberCode()
	}
	if k.Spec.Borrow != "" && !k.member.Job.Holds() {
		go k.askLender(k.queue.Paths, k.Spec.Borrow)
	}
}

// countMaxWait begins at the time of --at, and looks again in case the time of day is changed.
func (k *keeper) countMaxWait() {
	if early := k.Spec.Early(time.Now()); early > 0 {
		k.After(min(early, time.Minute), k.countMaxWait)
		return
	}
	k.wait.began = time.Now()
	k.After(k.Spec.MaxWait, k.giveUp)
}

func (k *keeper) followQueue() {
	k.followRuns()
	switch entry := k.member.Job; {
	case k.member.Behind():
	case entry.Holds() || k.sweep != nil && k.Pauses == 0 && (entry.Phase == state.Offered || len(k.sweep.todo) == 0):
		k.Console.Progress("")
		k.notifyStart(time.Since(k.wait.began))
		k.Send(job.Offered{})
		return
	// The shared state's word is taken only for a job that has no work to lose.
	case entry.DependencyFailed != "" && len(k.Spec.After) > 0 && k.Started.IsZero():
		if k.dependenciesSucceeded() {
			k.member.Change(func(_ *queue.Tx, entry *state.Job) { entry.DependencyFailed = "" })
			k.followQueue()
			return
		}
		k.Send(job.Stop{Outcome: job.Cancel(display.Text(entry.DependencyFailed))})
		return
	}
	if !k.Spec.Quiet && (k.Spec.MaxWait != 0 || k.wait.overdue) {
		k.tellWait()
	}
}

// dependenciesSucceeded goes by their records. Whoever has found one's processes
// gone may not have been able to read how it had ended.
func (k *keeper) dependenciesSucceeded() bool {
	return !slices.ContainsFunc(k.Spec.After, func(key state.Key) bool {
		if slices.Contains(k.member.Job.After, key) {
			return false
		}
		line, found := k.queue.Ended(key)
		return !found || job.Failure(line) != ""
	})
}

// followRuns looks up the runs that the job is to follow, which may have ended before it joined.
func (k *keeper) followRuns() {
	if k.wait.rechecked {
		return
	}
	k.wait.rechecked = true
	for _, key := range slices.Concat(k.member.Job.After, k.member.Job.AfterAny) {
		if key.Sweep() == "" || k.member.State.Job(key) != nil {
			continue
		}
		if line, found := k.queue.Ended(key); found {
			k.member.Change(func(tx *queue.Tx, _ *state.Job) { tx.Resolve(key, job.Failure(line)) })
		}
	}
}

func (k *keeper) askLender(paths queue.Paths, lender state.Key) {
	var words string
	q, err := queue.Open(paths, func(string) {})
	if err == nil {
		words, err = q.Ask(lender, job.Action{Verb: job.VerbLend}, pauseTimeout)
	}
	if err == nil {
		k.Post(func() { k.note("%s", words) })
		return
	}
	k.Post(func() {
		k.member.Sync() // a lender that has just ended leaves its GPUs free
		if k.Phase == job.Waiting && k.member.State.Job(lender) != nil && k.queue.Alive(lender) {
			k.Send(job.Stop{Outcome: job.Refuse(fmt.Errorf("job %s cannot lend its GPUs: %w", lender, err))})
		}
	})
}

func (k *keeper) standing(s *state.State) sched.Wait {
	wait := sched.Explain(s, queue.Now()).Waits[k.Key]
	wait.Reason = display.Text(wait.Reason)
	if k.limiter != "" && k.member.Job.Parent == "" && k.Spec.Borrow == "" {
		wait.Reason += " (limited by " + k.limiter + ")"
	}
	return wait
}

// tellWait keeps one line up to date on a terminal. In a log it prints a line
// when the reason changes.
func (k *keeper) tellWait() {
	w, s, onTerminal := &k.wait, k.member.State, k.Console.OnTerminal()
	if onTerminal && w.redraw == nil {
		w.redraw = k.After(time.Second, func() { w.redraw = nil })
	}
	// Nobody wakes a job only because the line has moved.
	refresh := onTerminal && time.Since(w.looked) >= time.Second*time.Duration(1+w.Place/10)
	if fresh := s != w.seen; fresh || refresh {
		w.seen, w.looked = s, time.Now()
		if !fresh {
			if peeked, err := k.queue.Peek(); err == nil {
				s = peeked
			}
		}
		wait := k.standing(s)
		if wait.Place == 0 || wait.Starting {
			return
		}
		if !onTerminal && wait.Reason != w.Reason {
			k.note("job %s is waiting for %s: %s", k.Key, display.Count(k.member.Job.Num, "GPU"), wait.Reason)
		}
		w.Wait, w.expected = wait, time.Time{}
		if onTerminal {
			if start, known := sched.Forecast(s, queue.Now())[k.Key]; known {
				w.expected = queue.Wall(start).Round(time.Second)
			}
		}
	}
	if !onTerminal || w.Reason == "" {
		return
	}
	line := fmt.Sprintf("job %s is waiting, place %d, for %s so far", k.Key, w.Place,
		display.Duration(time.Since(w.began).Truncate(time.Second)))
	if !w.expected.IsZero() {
		line += ", until about " + display.Clock(w.expected, time.Now())
	}
	k.Console.Progress(line + ": " + w.Reason)
}

// giveUp ends a wait that is overdue, and says who holds what. A job that waits
// only for the driver is given longer, and --no-wait gives another a moment to give way.
func (k *keeper) giveUp() {
	if k.Phase != job.Waiting {
		return
	}
	s := k.member.Whole()
	wait, waited := k.standing(s), time.Since(k.wait.began)
	switch {
	case k.member.Failing() && waited >= 3*queue.LockWait:
		wait.Reason = "the state cannot be changed"
	case wait.Starting && waited < k.Spec.MaxWait+queue.DriverLimit()+10*time.Second,
		wait.Imminent && k.Spec.MaxWait == 0 && waited < 5*time.Second:
		k.wait.overdue = true
		k.After(250*time.Millisecond, k.giveUp)
		return
	}
	words := "job " + string(k.Key) + " gave up waiting"
	if k.Spec.MaxWait > 0 {
		words += " after " + display.Duration(waited)
	}
	k.Send(job.Stop{Outcome: job.GiveUp(words + " for " + display.Count(k.member.Job.Num, "GPU") + " (" + wait.Reason + ")" +
		k.holders(s))})
}

func (k *keeper) holders(s *state.State) string {
	own := k.member.Job
	var holders []string
	for _, other := range s.Jobs {
		if gpus := s.Claimed(other); slices.ContainsFunc(gpus, own.Allows) && other.Key != k.Key &&
			s.Job(other.Parent) == s.Job(own.Parent) {
			holders = append(holders,
				fmt.Sprintf("job %s (%s) holds GPU %s", other.Key, display.User(other.UID), display.List(state.Names(gpus))))
		}
	}
	const shown = 16
	switch {
	case len(holders) == 0:
		return ""
	case len(holders) > shown:
		holders = append(holders[:shown], "and more")
	}
	return "; " + strings.Join(holders, ", ")
}
