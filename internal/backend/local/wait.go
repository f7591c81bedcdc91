package local

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"gpurun/internal/pool/history"
	"gpurun/internal/pool/queue"
	"gpurun/internal/pool/sched"
	"gpurun/internal/pool/state"
	"gpurun/internal/view/display"
)

// A waiter is a job until it has GPUs.
type waiter struct {
	*job
	began    time.Time
	reason   string
	place    int
	seen     *state.State // the state that those two come from
	expected time.Time
	looked   time.Time
}

// wait returns nil when the job has its GPUs.
func (j *job) wait() *ending {
	if j.member.Job.Holds() && !j.member.Behind() {
		return nil
	}
	w := &waiter{job: j, began: time.Now()}
	defer j.console.Progress("")
	var giveUp, redraw <-chan time.Time
	overdue := false
	if j.spec.MaxWait != Unset && j.spec.Attempts == 0 {
		giveUp = time.After(j.spec.MaxWait)
	}
	lent := j.askLender()
	for !j.member.Job.Holds() || j.member.Behind() {
		if doomed := j.doomed(); doomed != nil {
			return doomed
		}
		if overdue {
			if end := w.giveUp(); end != nil {
				return end
			}
			giveUp = time.After(time.Second)
		}
		if !j.spec.Quiet && (j.spec.MaxWait != 0 || overdue) {
			if w.tell(j.member.State); redraw == nil && j.console.OnTerminal() {
				redraw = time.After(time.Second)
			}
		}
		var end *ending
		select {
		case <-j.member.Wake():
			j.member.Attend()
		case request := <-j.member.Requests():
			end = j.serveWaiting(request)
		case sig := <-j.signals:
			end = j.signalWaiting(sig)
		case <-giveUp:
			overdue = true
		case <-redraw:
			redraw = nil
		case err := <-lent:
			if err != nil && j.member.State.Job(j.spec.Borrow) != nil {
				end = refused(fmt.Errorf("job %s cannot lend its GPUs: %w", j.spec.Borrow, err))
			}
		}
		if end != nil {
			return end
		}
	}
	j.notifyStart(time.Since(w.began))
	return nil
}

// doomed takes the shared state's word only for a job that has no work to lose.
func (j *job) doomed() *ending {
	if reason := j.member.Job.Doomed; reason != "" && len(j.spec.After) > 0 && j.started.IsZero() {
		return cancelled(display.Text(reason))
	}
	return nil
}

func (j *job) askLender() <-chan error {
	if j.spec.Borrow == "" {
		return nil
	}
	answer := make(chan error, 1)
	go func() {
		q, err := queue.Open(j.queue.Paths, func(string) {})
		if err == nil {
			var words string
			if words, err = q.Ask(j.spec.Borrow, VerbLend, "", PausePatience, true); err == nil {
				j.note("%s", words)
			}
		}
		answer <- err
	}()
	return answer
}

func (j *job) signalWaiting(sig os.Signal) *ending {
	switch sig {
	case syscall.SIGTSTP:
		j.member.Suspended = true
		j.member.Sync()
		j.console.Suspend()
	case syscall.SIGCONT:
		j.member.Suspended = false
		j.member.Sync()
	}
	return exitFor(sig)
}

func (w *waiter) standing(s *state.State) sched.Wait {
	wait := sched.Explain(s, queue.Now()).Waits[w.key()]
	wait.Reason = display.Text(wait.Reason)
	if w.limiter != "" && w.member.Job.Parent == "" && w.spec.Borrow == "" {
		wait.Reason += " (limited by " + w.limiter + ")"
	}
	return wait
}

// tell keeps one line up to date on a terminal. In a log it prints a line when
// the reason changes.
func (w *waiter) tell(s *state.State) {
	onTerminal := w.console.OnTerminal()
	// Nobody wakes a job only because the line has moved.
	refresh := onTerminal && time.Since(w.looked) >= time.Second*time.Duration(1+w.place/10)
	if fresh := s != w.seen; fresh || refresh {
		if w.seen, w.looked = s, time.Now(); !fresh {
			if peeked, err := w.queue.Peek(); err == nil {
				s = peeked
			}
		}
		wait := w.standing(s)
		if wait.Place == 0 || wait.Starting {
			return
		}
		if !onTerminal && wait.Reason != w.reason {
			w.note("job %s is waiting for %s: %s", w.key(), display.Count(w.member.Job.Num, "GPU"), wait.Reason)
		}
		w.reason, w.place, w.expected = wait.Reason, wait.Place, time.Time{}
		if onTerminal {
			if start, known := sched.Forecast(s, queue.Now(), sched.NothingUsual)[w.key()]; known {
				w.expected = queue.Wall(start)
			}
		}
	}
	if !onTerminal || w.reason == "" {
		return
	}
	line := fmt.Sprintf("job %s is waiting, place %d, for %s so far", w.key(), w.place, display.Duration(time.Since(w.began).Truncate(time.Second)))
	if !w.expected.IsZero() {
		line += ", until about " + display.Clock(w.expected, time.Now())
	}
	w.console.Progress(line + ": " + w.reason)
}

// giveUp ends a wait that is overdue, and says who holds what. A job that is
// about to start is given a little longer.
func (w *waiter) giveUp() *ending {
	j, wait := w.job, w.standing(w.member.State)
	patience := queue.DriverLimit() + 10*time.Second
	if !wait.Starting {
		patience = PausePatience
	}
	if j.member.Failing() && time.Since(w.began) >= 3*queue.LockWait {
		wait.Reason = "the state cannot be changed"
	} else if wait.Imminent && time.Since(w.began) < j.spec.MaxWait+patience {
		return nil
	}
	words := "job " + string(j.key()) + " gave up waiting"
	if j.spec.MaxWait > 0 {
		words += " after " + display.Duration(time.Since(w.began))
	}
	words += " for " + display.Count(j.member.Job.Num, "GPU") + " (" + wait.Reason + ")"
	s := j.member.State
	var holders []string
	for _, other := range s.Jobs {
		if gpus := s.Claimed(other); slices.ContainsFunc(gpus, j.member.Job.Allows) && other.Key != j.key() && s.Job(other.Parent) == s.Job(j.member.Job.Parent) {
			holders = append(holders, fmt.Sprintf("job %s (%s) holds GPU %s", other.Key, display.User(other.UID), display.List(state.Names(gpus))))
		}
	}
	const shown = 16
	if len(holders) > shown {
		holders = append(holders[:shown], "and more")
	}
	if len(holders) > 0 {
		words += "; " + strings.Join(holders, ", ")
	}
	return &ending{state: history.Cancelled, code: ExitGaveUp, reason: words}
}
