package local

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"gpurun/internal/pool/history"
	"gpurun/internal/pool/queue"
	"gpurun/internal/pool/state"
	"gpurun/internal/task/ladder"
	"gpurun/internal/view/display"
)

// A sweeper keeps a sweep's one place in line. It hands each offer to a runner,
// a process that keeps one run at a time, so that no run's orphans are ever
// taken for another's.
type sweeper struct {
	*job
	given    int64 // the run for which the present offer is
	runners  []*runner
	reports  chan report
	failures []report
	ladder   ladder.Ladder
	stopping *ending
	began    time.Time
	reason   string
}

const largePlan = 1 << 20 // bytes

// countRuns works out what a sweep has to do.
func (j *job) countRuns() {
	j.todo, j.tally = unfinished(j.queue, j.spec, j.plan)
	if j.tally.MaxParallel = j.spec.MaxParallel; j.spec.MaxParallel == 0 && j.spec.Num == 0 {
		j.tally.MaxParallel = runtime.NumCPU()
	}
}

func (j *job) runSweep() *ending {
	j.prepare()
	s := &sweeper{job: j, reports: make(chan report), began: time.Now()}
	j.member.Correct = s.correct
	if len(j.spec.Sweep) > largePlan {
		// It may wait for days, so one copy is enough.
		j.spec.Sweep = ""
		j.inBackground(debug.FreeOSMemory)
	}
	j.note("job %s is a sweep of %d runs; see the output of run K with gpurun --logs %[1]s.K", j.key(), s.tally.Total)
	var giveUp, tick <-chan time.Time
	if j.spec.MaxWait != Unset {
		giveUp = time.After(max(j.spec.MaxWait, settleTime))
	}
	for s.dispatch(); len(s.todo) > 0 || s.busy() > 0; s.dispatch() {
		if tick == nil && (len(s.runners) > 0 || j.console.OnTerminal()) {
			tick = time.After(250 * time.Millisecond)
		}
		select {
		case <-j.member.Wake():
			j.member.Attend()
		case r := <-s.reports:
			s.hear(r)
		case request := <-j.member.Requests():
			s.serve(request)
		case sig := <-j.signals:
			s.signal(sig)
		case <-giveUp:
			if !j.started.IsZero() {
				break
			}
			if end := (&waiter{job: j, began: s.began}).giveUp(); end != nil {
				s.stop(end, withSweep)
			} else {
				giveUp = time.After(time.Second)
			}
		case <-tick:
			tick = nil
			s.retireIdle(2 * time.Second)
			s.showProgress()
		}
		if doomed := j.doomed(); doomed != nil {
			s.stop(doomed, withSweep)
		}
	}
	s.retireIdle(0)
	return s.conclude()
}

func (s *sweeper) busy() (n int) {
	for _, r := range s.runners {
		if r.run != 0 {
			n++
		}
	}
	return n
}

// dispatch gives the next run to a runner if there is an offer for it.
func (s *sweeper) dispatch() {
	entry := s.member.Job
	if entry.Phase != state.Offered || len(s.todo) == 0 || s.given != 0 || s.member.Behind() {
		if s.started.IsZero() && s.stopping == nil && !s.spec.Quiet && !s.console.OnTerminal() && entry.Phase == state.Waiting {
			w := &waiter{job: s.job, reason: s.reason}
			w.tell(s.member.State)
			s.reason = w.reason
		}
		return
	}
	r, err := s.idleRunner()
	if err != nil && s.busy() > 0 {
		s.queue.Complain(fmt.Errorf("%w; the sweep goes on with fewer runs at once", err))
		return
	}
	if err != nil {
		s.stop(refused(err), withSweep)
		return
	}
	if s.started.IsZero() {
		s.started, s.ladder.Started = time.Now(), time.Now()
		s.notifyStart(time.Since(s.began))
	}
	s.given, s.todo = s.todo[0], s.todo[1:]
	r.give(s.given, s.runSpec(s.given))
}

func (s *sweeper) runSpec(run int64) *Spec {
	spec := *s.spec
	spec.Sweep, spec.Runs, spec.After, spec.AfterAny = "", nil, nil, nil
	spec.ID, spec.MaxWait, spec.Quiet, spec.Notify = s.id(), Unset, true, false
	spec.Args, spec.Shell = s.plan.Args(int(run), s.spec.Args, s.spec.Shell), s.spec.Shell || len(s.plan.Lines) > 0
	spec.Log = s.plan.Fill(int(run), spec.Log)
	spec.Name = s.spec.runName(s.plan, run)
	// A log is there already only if a crash has cut the run short.
	if s.spec.ID != 0 && s.resumable(run) {
		if _, err := os.Stat(s.store.LogPath(s.id(), run)); err == nil {
			spec.Attempts = 1
		}
	}
	return &spec
}

func (s *sweeper) hear(r report) {
	run := r.runner.run
	r.runner.run, r.runner.idleSince = 0, time.Now()
	if r.died {
		s.runners = slices.DeleteFunc(s.runners, func(other *runner) bool { return other == r.runner })
	}
	if run != 0 && run == s.given {
		s.given = 0 // it may never have taken the offer up
		s.member.Sync()
	}
	switch r.run = run; {
	case run == 0:
	case r.state == history.Succeeded:
		s.tally.Succeeded++
	default:
		s.tally.Failed++
		s.failures = append(s.failures, r)
	}
}

// correct sets the entry's count of the runs that are left. One that has been
// given to a runner counts until the runner has taken up the offer.
func (s *sweeper) correct(tx *queue.Tx, entry *state.Job) {
	if entry.Sweep == nil {
		entry.Sweep = new(s.tally)
	}
	if !s.started.IsZero() {
		entry.Doomed = "" // its dependencies are behind it
	}
	if entry.Sweep.Taken == s.given || tx.Job(state.NewKey(s.id(), s.given)) != nil {
		s.given = 0
	}
	if entry.Sweep.Left = int64(len(s.todo)); s.given != 0 {
		entry.Sweep.Left++
	}
	if entry.Sweep.Left == 0 && entry.Phase == state.Offered {
		entry.Phase, entry.GPUs = state.Waiting, nil
	}
}

func (s *sweeper) tell(sig syscall.Signal) {
	for _, r := range s.runners {
		r.signal(sig)
	}
}

func (s *sweeper) stop(cause *ending, sig syscall.Signal) {
	if s.stopping == nil {
		s.stopping, s.todo = cause, nil
		s.member.Sync()
	}
	s.tell(sig)
}

func (s *sweeper) signal(received os.Signal) {
	switch sig := received.(syscall.Signal); {
	case sig == syscall.SIGINT && s.started.IsZero():
		s.stop(interrupted(), sig)
	case sig == syscall.SIGINT:
		step, words := s.ladder.Climb(time.Now())
		s.console.Say(words)
		switch step {
		case ladder.Stop:
			s.stop(interrupted(), sig)
		case ladder.Kill:
			s.tell(syscall.SIGKILL)
		}
	case sig == syscall.SIGTERM:
		s.stop(cancelled(bySignal), sig)
	default:
		s.tell(sig)
		if sig == syscall.SIGTSTP || sig == syscall.SIGCONT {
			s.signalWaiting(sig)
		}
	}
}

func (s *sweeper) serve(request queue.Request) {
	switch {
	case request.Verb == VerbCancel && request.Argument != "":
		if s.allowed(request) {
			request.Reply("", s.skip(request))
		}
	case request.Verb == VerbPause || request.Verb == VerbResume:
		request.Reply("", fmt.Errorf("job %s is a sweep; name one of its runs, as in %[1]s.1", s.key()))
	default:
		if end := s.serveWaiting(request); end != nil {
			s.stop(end, withSweep)
		}
	}
}

// skip cancels one run that has not started.
func (s *sweeper) skip(request queue.Request) error {
	run, _ := strconv.ParseInt(request.Argument, 10, 64)
	i := slices.Index(s.todo, run)
	if i < 0 {
		return errors.New("that run is not waiting; see gpurun --status and --history")
	}
	s.todo = slices.Delete(s.todo, i, i+1)
	end := cancelledBy(request)
	entry := &state.Job{Key: state.NewKey(s.id(), run), UID: os.Geteuid(), Need: s.member.Job.Need, Info: s.runSpec(run).Info().Pack()}
	record := queue.RecordOf(s.member.State, entry, end.state, end.reason)
	record.ExitCode = &end.code
	s.tally.Failed++
	s.failures = append(s.failures, report{run: run, state: end.state, code: end.code})
	s.member.Change(func(_ *queue.Tx, entry *state.Job) {
		if entry.Sweep != nil {
			entry.Sweep.Failed++
		}
	})
	return s.queue.Record(record)
}

func (s *sweeper) showProgress() {
	if s.spec.Quiet || !s.console.OnTerminal() {
		return
	}
	const width = 20
	done := s.tally.Succeeded + s.tally.Failed
	filled := int(done * width / max(s.tally.Total, 1))
	line := fmt.Sprintf("[%s%s] %d/%d done, %d failed, %d running", strings.Repeat("#", filled), strings.Repeat(".", width-filled),
		done, s.tally.Total, s.tally.Failed, s.busy())
	switch {
	case s.busy() == 0:
		line += "; waiting: " + (&waiter{job: s.job}).standing(s.member.State).Reason
	case done > 0:
		left := time.Since(s.started) / time.Duration(done) * time.Duration(s.tally.Total-done)
		line += ", about " + display.Duration(left.Round(time.Second)) + " left"
	}
	s.console.Progress(line)
}

func (s *sweeper) conclude() *ending {
	s.console.Progress("")
	s.member.Job.Sweep = &s.tally
	slices.SortFunc(s.failures, func(a, b report) int { return int(a.run - b.run) })
	const listed = 20
	for _, r := range s.failures[:min(len(s.failures), listed)] {
		s.console.Say(fmt.Sprintf("run %s.%d %s, exit code %d: %s", s.key(), r.run, queue.Failure(history.Record{State: r.state}), r.code,
			display.Command(s.runSpec(r.run).Info().Command)))
	}
	if more := len(s.failures) - listed; more > 0 {
		s.console.Say(fmt.Sprintf("and %d more; see gpurun --history --failed", more))
	}
	unsuccessful := s.tally.Total - s.tally.Succeeded
	if unsuccessful > 0 && !s.started.IsZero() {
		s.note("queue the %d that did not succeed again with gpurun --rerun %s", unsuccessful, s.key())
	}
	switch {
	case s.stopping != nil:
		return s.stopping
	case unsuccessful > 0:
		return &ending{state: history.Failed, code: 1, reason: fmt.Sprintf("%d of %d runs did not succeed", unsuccessful, s.tally.Total)}
	}
	return &ending{state: history.Succeeded}
}
