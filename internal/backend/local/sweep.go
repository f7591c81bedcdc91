package local

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"time"

	"gpurun/internal/job"
	"gpurun/internal/job/sweep"
	"gpurun/internal/pool/history"
	"gpurun/internal/pool/queue"
	"gpurun/internal/pool/sched"
	"gpurun/internal/pool/state"
	"gpurun/internal/view/display"
)

// A sweeper is the task of a sweep, which has one place in line. It hands each
// offer to a runner, a process that keeps one run at a time, so that no run's
// orphans are ever taken for another's.
type sweeper struct {
	*keeper
	plan     *sweep.Plan
	todo     []int64 // the runs that it has not handed out
	resumed  []int64 // those of them that a crash has cut short, and that can go on
	tally    state.Sweep
	failures []history.Record

	given   int64 // the run for which the present offer is
	givenAt time.Time
	runners []*runner
	ticking bool
	crowding

	unmeasured bool // it has said that -m auto has no figure
}

func newSweeper(k *keeper, plan *sweep.Plan) *sweeper {
	s := &sweeper{keeper: k, plan: plan}
	s.todo, s.resumed, s.tally = unfinished(k.queue, k.home.Store, &k.Spec, plan)
	s.tally.MaxParallel = s.maxParallel()
	return s
}

func (s *sweeper) maxParallel() int {
	limit := s.Spec.MaxParallel
	if limit == 0 && s.Spec.Num == 0 {
		limit = runtime.NumCPU()
	}
	if s.ceiling > 0 {
		return min(s.ceiling, cmp.Or(limit, s.ceiling))
	}
	return limit
}

func (s *sweeper) begin() {
	const largePlan = 1 << 20 // bytes
	if s.member.Correct = s.correct; len(s.Spec.Sweep) > largePlan {
		// It may wait for days, so one copy is enough.
		s.Spec.Sweep = ""
		s.home.records.do(debug.FreeOSMemory)
	}
	s.note("job %s is a sweep of %d runs; see the output of run K with gpurun --logs %[1]s.K", s.Key, s.tally.Total)
}

// dispatch gives the next run to a runner if there is an offer for it.
func (s *sweeper) dispatch() {
	if s.Phase == job.Running && s.member.Job.Phase == state.Offered && len(s.todo) > 0 && s.given == 0 && !s.member.Behind() {
		if r, err := s.idleRunner(); err != nil {
			s.makeDo(err)
		} else {
			s.given, s.givenAt, s.todo = s.todo[0], time.Now(), s.todo[1:]
			r.give(s.given, s.member.Job.At, s.runSpec(s.given))
		}
	}
	if len(s.todo) == 0 && len(s.working()) == 0 {
		o := job.Tallied(s.tally.Total, s.tally.Succeeded)
		s.Send(job.Gone{Outcome: o, Stopped: s.Phase == job.Stopping && !o.Succeeded()})
	} else if !s.ticking && (len(s.runners) > 0 || s.stuck || s.ceiling > 0 || s.Console.OnTerminal()) {
		s.ticking = true
		s.After(250*time.Millisecond, s.tick)
	}
}

func (s *sweeper) tick() {
	s.ticking = false
	s.retireIdle(2 * time.Second)
	s.showProgress()
	// The sweep answers for its runner, so it must itself let others pass one that is stuck.
	r := s.runnerOf(s.given)
	s.stuck = r != nil && time.Since(s.givenAt) > sched.AnswerTime
	if changed := s.standAside(); changed || r != nil && r.stopped() || s.mayTryMore() {
		s.member.Sync()
	}
}

func (s *sweeper) runSpec(run int64) *job.Spec {
	spec := s.Spec.Run(s.plan, run)
	spec.MaxWait, spec.Quiet, spec.Notify = job.Unset, true, false
	spec.Progress = job.Progress{Submitted: spec.Submitted}
	if spec.ID, _ = s.Key.Split(); slices.Contains(s.resumed, run) {
		spec.Attempts = 1
	}
	return spec
}

// hear takes a runner's word that it has done with its run.
func (s *sweeper) hear(r *runner, outcome string, code int, peak int64) {
	run := r.run
	if r.run, r.idleSince = 0, time.Now(); run == 0 {
		return
	}
	if run == s.given {
		s.given = 0 // it may never have taken the offer up
		s.member.Sync()
	}
	s.failedStarts = 0
	if outcome == history.Succeeded {
		if s.tally.Succeeded++; s.Spec.AutoMemory {
			s.learn(peak)
		}
		return
	}
	s.countFailure(history.Record{Run: run, State: outcome, ExitCode: &code})
	if outcome == history.Cancelled {
		s.member.Sync()
	}
}

func (s *sweeper) countFailure(r history.Record) {
	if s.tally.Failed++; r.State == history.Cancelled {
		s.tally.Cancelled++
	}
	s.failures = append(s.failures, r)
}

// correct sets the entry's count of the runs that are left. One that has been
// given to a runner counts until the runner has taken up the offer.
func (s *sweeper) correct(tx *queue.Tx, entry *state.Job) {
	if entry.Sweep == nil {
		entry.Sweep = new(s.tally)
	}
	entry.Sweep.Cancelled, entry.Sweep.MaxParallel = s.tally.Cancelled, s.maxParallel()
	if !s.Started.IsZero() {
		entry.DependencyFailed = "" // its dependencies are behind it
	}
	if id, _ := s.Key.Split(); entry.Sweep.Taken == s.given || tx.Job(state.NewKey(id, s.given)) != nil {
		s.given = 0
	}
	// Under the lock it is certain that a stopped runner has not started its run, and never will.
	if r := s.runnerOf(s.given); r != nil && r.stopped() && r.process.Signal(syscall.SIGKILL) == nil {
		if s.Phase != job.Stopping {
			s.todo = slices.Insert(s.todo, 0, s.given)
		}
		r.run, s.given = 0, 0
		s.drop(r)
	}
	if entry.Sweep.Left = int64(len(s.todo)); s.given != 0 {
		entry.Sweep.Left++
	}
	if entry.Sweep.Left == 0 {
		entry.Retract()
	}
}

// Ask implements life.Task, as do the four after it.
func (s *sweeper) Ask(syscall.Signal) {
	s.todo = nil
	o := s.Outcome
	if o.Cause != job.Shutdown && o.Cause != job.Interrupted {
		o = job.Cancel("with its sweep")
	}
	for _, r := range s.working() {
		r.stop(o, false)
	}
}

func (s *sweeper) Kill() {
	for _, r := range s.working() {
		r.stop(s.Outcome, true)
	}
}

func (s *sweeper) Signal(sig syscall.Signal) {
	for _, r := range s.working() {
		r.send(fmt.Sprintf("signal %d\n", sig))
	}
}

// Freeze sees its orders off, since this process may be stopped next.
func (s *sweeper) Freeze() {
	s.Signal(syscall.SIGTSTP)
	for _, r := range s.working() {
		r.outbox.finish(time.Second)
	}
}

func (s *sweeper) Thaw() { s.Signal(syscall.SIGCONT) }

func (s *sweeper) showProgress() {
	if s.Spec.Quiet || !s.Console.OnTerminal() {
		return
	}
	const width = 20
	done := s.tally.Succeeded + s.tally.Failed
	filled := int(done * width / max(s.tally.Total, 1))
	line := fmt.Sprintf("[%s%s] %d/%d done, %d failed, %d running", strings.Repeat("#", filled), strings.Repeat(".", width-filled),
		done, s.tally.Total, s.tally.Failed-s.tally.Cancelled, len(s.working()))
	switch {
	case len(s.working()) == 0:
		line += "; waiting: " + s.standing(s.member.State).Reason
	case done > 0:
		left := time.Since(s.Started) / time.Duration(done) * time.Duration(s.tally.Total-done)
		line += ", about " + display.Duration(left.Round(time.Second)) + " left"
	}
	s.Console.Progress(line)
}

func (s *sweeper) conclude() {
	s.retireIdle(0)
	s.member.Job.Sweep = &s.tally
	slices.SortFunc(s.failures, func(a, b history.Record) int { return int(a.Run - b.Run) })
	for _, line := range job.FailedRuns(s.Key, len(s.failures), func(i int) history.Record {
		s.failures[i].Command = s.runSpec(s.failures[i].Run).Info().Command
		return s.failures[i]
	}) {
		s.Console.Say(line)
	}
	if left := s.tally.Total - s.tally.Succeeded; left > 0 && !s.Started.IsZero() {
		s.note("queue the %d that did not succeed again with gpurun --rerun %s", left, s.Key)
	}
}
