package local

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"gpurun/internal/data/history"
	"gpurun/internal/data/state"
	"gpurun/internal/job"
	"gpurun/internal/job/blame"
	"gpurun/internal/job/sweep"
	"gpurun/internal/pool/queue"
	"gpurun/internal/task/terminal"
	"gpurun/internal/text/display"
)

// A sweeper is the task of a sweep, which has one place in line. It turns each
// offer into a run, which has a keeper of its own in this process. Each run has a
// supervisor to itself, so that no run's orphans are ever taken for another's.
type sweeper struct {
	*keeper
	plan     *sweep.Plan
	todo     []int64 // the runs that it has not started
	tally    state.Sweep
	failures []history.Line

	runs    map[int64]*run
	queues  []*queue.Queue // that runs have done with
	trouble error          // that has kept a run from being put in the queue
	ticking bool
	crowding

	cards  blame.Ledger
	found  blame.Finding // as its entry has it
	failed atomic.Int64  // runs, counted before they give their GPUs to the next
	ahead

	unmeasured bool // it has said that -m auto has no figure
}

// A run is a sweeper's hold on the keeper of one.
type run struct {
	keeper *keeper
	outbox errands
}

// tell does not wait for the run's loop, which may be busy.
func (r *run) tell(event job.Event) { r.outbox.do(func() { r.keeper.Tell(event) }) }

func newSweeper(k *keeper, plan *sweep.Plan) *sweeper {
	s := &sweeper{keeper: k, plan: plan, runs: map[int64]*run{}, ahead: planAhead(&k.Spec)}
	if k.record != nil {
		s.todo, s.tally = runsOf(k.record)
	} else {
		s.todo = k.Spec.RunList(int64(plan.Len()))
		s.tally.Total, s.tally.Left = int64(len(s.todo)), int64(len(s.todo))
	}
	s.tally.MaxParallel = s.maxParallel()
	s.failed.Store(s.tally.Failed - s.tally.Cancelled)
	return s
}

func (s *sweeper) lastRun() int64 { return slices.Max(s.todo) }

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
	s.member.Correct, s.member.TakeOffer = s.correct, s.takeOffer
	if len(s.Spec.Sweep) > largePlan {
		// It may wait for days, so one copy is enough.
		s.Spec.Sweep = ""
		s.home.stored.do(debug.FreeOSMemory)
	}
	runs := display.Count(int(s.tally.Total), "run")
	s.note("job %s is a sweep of %s; see the output of run K with gpurun --logs %[1]s.K", s.Key, runs)
}

// dispatch sees to an offer that has not been taken up, and to the sweep's end.
func (s *sweeper) dispatch() {
	s.heedMaxFails()
	s.reviewCards()
	if trouble := s.trouble; trouble != nil {
		s.makeDo(trouble)
		s.trouble = nil
	} else if s.member.Job.Phase == state.Offered && s.mayStartRun() && !s.member.Behind() {
		s.member.Sync()
		s.After(0, func() {}) // which has the new entry looked at
	}
	if len(s.todo) == 0 && len(s.runs) == 0 {
		o := job.Tallied(s.tally.Total, s.tally.Succeeded, s.tally.Cancelled)
		s.Send(job.Gone{Outcome: o, Stopped: s.Phase == job.Stopping && !o.Succeeded()})
	} else if !s.ticking && (s.ceiling > 0 || s.found.SetAside != nil || s.Console.OnTerminal()) {
		s.ticking = true
		s.After(250*time.Millisecond, s.tick)
	}
}

func (s *sweeper) heedMaxFails() {
	if len(s.todo) == 0 || !s.Spec.GivesUp(s.failed.Load()) {
		return
	}
	words := fmt.Sprintf("--max-fails %d kept %s from starting", s.Spec.MaxFails, display.Count(len(s.todo), "run"))
	s.todo = nil
	s.member.Sync()
	s.Send(job.Remark{Words: words})
}

func (s *sweeper) tick() {
	s.ticking = false
	s.showProgress()
	if s.mayTryMore() {
		s.member.Sync()
	}
}

func (s *sweeper) runSpec(run int64) *job.Spec {
	spec := s.Spec.Run(s.plan, run)
	spec.MaxWait, spec.Quiet, spec.Notify, spec.PausedByUser = job.Unset, true, false, false
	spec.Progress = job.Progress{ID: s.home.id, Submitted: spec.Submitted}
	return spec
}

func (s *sweeper) mayStartRun() bool {
	return s.Phase == job.Running && len(s.todo) > 0 && s.trouble == nil && !s.Spec.GivesUp(s.failed.Load())
}

// takeOffer moves the sweep's offer to an entry for the next run. It is called under the lock.
func (s *sweeper) takeOffer(tx *queue.Tx) {
	if !s.mayStartRun() {
		return
	}
	number := s.todo[0]
	k, err := s.newRunKeeper(number)
	if err != nil {
		s.trouble = err
		return
	}
	s.trouble = k.queue.Enlist(tx, k.Key, k.Spec.Info(), k.serve, func(member *queue.Member) {
		if member != nil {
			s.startRun(number, k, member)
			return
		}
		s.putBack(k)
		place, _ := slices.BinarySearch(s.todo, number)
		s.todo = slices.Insert(s.todo, place, number)
	})
	if s.trouble != nil {
		s.putBack(k)
		return
	}
	s.todo = s.todo[1:]
}

// startRun sets a run's keeper going.
func (s *sweeper) startRun(number int64, k *keeper, member *queue.Member) {
	s.runs[number] = &run{keeper: k}
	s.passOnReady(k)
	copyTo := k.Spec.LogFile(k.Key)
	go func() {
		k.Run(func() {
			k.becomeMember(member)
			k.log.do(func() { _ = k.log.open(k.home, copyTo) }) // with no home the run goes on all the same
		})
		s.Post(func() { s.hear(number, k) })
	}()
}

func (s *sweeper) newRunKeeper(number int64) (*keeper, error) {
	log, spec := new(taskLog), s.runSpec(number)
	console := terminal.Silent(terminal.Options{Prefix: job.Prefix, Words: log})
	r, err := s.record.Reopen()
	if err != nil {
		return nil, err
	}
	var q *queue.Queue
	err = r.Lock(number)
	if err == nil {
		q, err = s.takeQueue()
	}
	if err != nil {
		r.Close()
		return nil, err
	}
	q.Redirect(func(warning string) { console.Say("warning: " + warning) })
	id, _ := s.Key.Split()
	m := job.NewMachine(state.NewKey(id, number), job.Run, spec)
	if earlier := examine(r, number); earlier.Attempts > 0 {
		m = earlier.conclusion(spec, true) // it waits, or it would not be among those to do
	}
	k := newKeeper(q, m, console, s.home.Store)
	k.log, k.record, k.supervisors, k.syncer = log, r, s.supervisors, s.syncer
	k.provenance = s.provenanceOfRun()
	k.crowded = func(cause string) { go s.Post(func() { s.lowerCeiling(cause) }) }
	k.ledger, k.failing = &s.cards, func() { s.failed.Add(1) }
	k.home.id, k.home.run = s.home.id, number
	k.home.places.Store(s.home.places.Load())
	return k, nil
}

// takeQueue gives a run a hold on the pool of its own, since one goroutine may use each at a time.
func (s *sweeper) takeQueue() (*queue.Queue, error) {
	if last := len(s.queues) - 1; last >= 0 {
		q := s.queues[last]
		s.queues = s.queues[:last]
		return q, nil
	}
	return OpenQueue(nil)
}

func (s *sweeper) putBack(k *keeper) {
	k.record.Close()
	s.queues = append(s.queues, k.queue)
}

// hear takes note of a run that has ended.
func (s *sweeper) hear(number int64, k *keeper) {
	delete(s.runs, number)
	k.dropReadied()
	s.cards.Forget(number)
	s.putBack(k)
	s.hearOfCode(k)
	s.failedStarts = 0
	if k.Outcome.Succeeded() {
		s.tally.Succeeded++
		if s.Spec.AutoMemory {
			s.learn(k.peak)
		}
		return
	}
	s.countFailure(history.Line{Run: number, State: k.Outcome.State(), ExitCode: new(k.Outcome.Code)})
	if k.Outcome.State() == history.Cancelled {
		s.member.Sync()
	}
}

func (s *sweeper) countFailure(r history.Line) {
	s.tally.Count(false, r.State == history.Cancelled)
	s.failures = append(s.failures, r)
}

// correct sets what the sweep's entry says of its runs.
func (s *sweeper) correct(_ *queue.Tx, entry *state.Job) {
	if entry.Sweep == nil {
		entry.Sweep = new(s.tally)
	}
	entry.Sweep.Left, entry.Sweep.Cancelled, entry.Sweep.MaxParallel = int64(len(s.todo)), s.tally.Cancelled, s.maxParallel()
	s.correctCards(entry)
	if !s.Started.IsZero() {
		entry.DependencyFailed = "" // its dependencies are behind it
	}
	if len(s.todo) == 0 {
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
	s.tellRuns(job.Stop{Outcome: o})
}

func (s *sweeper) Kill()                     { s.tellRuns(job.Stop{Outcome: s.Outcome, Now: true}) }
func (s *sweeper) Signal(sig syscall.Signal) { s.tellRuns(job.Signal{Signal: sig}) }
func (s *sweeper) Thaw()                     { s.Signal(syscall.SIGCONT) }

// Freeze waits until the runs are frozen, since this process may be stopped next.
func (s *sweeper) Freeze() {
	s.Signal(syscall.SIGTSTP)
	s.tellRuns(job.Tick{}) // which a loop takes only once it has done with the signal
	for _, r := range s.runs {
		r.outbox.finish(3 * time.Second)
	}
}

func (s *sweeper) tellRuns(event job.Event) {
	for _, r := range s.runs {
		r.tell(event)
	}
}

func (s *sweeper) showProgress() {
	if s.Spec.Quiet || !s.Console.OnTerminal() {
		return
	}
	const width = 20
	done := s.tally.Succeeded + s.tally.Failed
	filled := int(done * width / max(s.tally.Total, 1))
	line := fmt.Sprintf("[%s%s] %d/%d done, %d failed, %d running", strings.Repeat("#", filled),
		strings.Repeat(".", width-filled),
		done, s.tally.Total, s.tally.Failed-s.tally.Cancelled, len(s.runs))
	switch {
	case len(s.runs) == 0:
		line += "; waiting: " + s.standing(s.member.State).Reason
	case done > 0:
		left := time.Since(s.Started) / time.Duration(done) * time.Duration(s.tally.Total-done)
		line += ", about " + display.Duration(left.Round(time.Second)) + " left"
	}
	s.Console.Progress(line)
}

func (s *sweeper) conclude() {
	s.dismissAhead(0)
	s.member.Job.Sweep = &s.tally
	slices.SortFunc(s.failures, func(a, b history.Line) int { return int(a.Run - b.Run) })
	for _, line := range job.FailedRuns(s.Key, len(s.failures), func(i int) history.Line {
		s.failures[i].Command = s.runSpec(s.failures[i].Run).Info().Command
		return s.failures[i]
	}) {
		s.Console.Say(line)
	}
	s.summarizeCards()
	if left := s.tally.Total - s.tally.Succeeded; left > 0 && !s.Started.IsZero() {
		s.note("queue the %d that did not succeed again with gpurun --rerun %s", left, s.Key)
	}
}
