// Package local keeps jobs on this machine's queue.
//
// A job's keeper is one process, which drives the job's Machine: it turns what
// the queue, the task and the user do into events, and carries out the machine's
// orders. Once a task runs, trouble with the queue or the home directory costs a
// warning and nothing more, and neither is waited for.
package local

import (
	"fmt"
	"sync/atomic"
	"time"

	"gpurun/internal/data/history"
	"gpurun/internal/data/state"
	"gpurun/internal/job"
	"gpurun/internal/pool/queue"
	"gpurun/internal/pool/record"
	"gpurun/internal/task/input"
	"gpurun/internal/task/life"
	"gpurun/internal/task/terminal"
	"gpurun/internal/text/display"
	"gpurun/internal/user/private"
)

type keeper struct {
	*life.Loop
	queue       *queue.Queue
	member      *queue.Member // nil until it has joined
	home        *home
	log         *taskLog     // nil if the task has the caller's streams
	given       *input.Given // those, if it may need them twice
	supervisors *supervisors
	readied     atomic.Pointer[link] // of those, the one that has started its task's process early
	sweep       *sweeper
	provenance
	misfortune

	record    *record.Record // with the lock of its slot
	syncer    *syncer
	unwritten error // why the record is behind
	inHistory bool

	joined   func(*state.Job) error // if set, is called once it is in the queue, and may refuse
	crowded  func(cause string)     // if set, hears that there was no room for its task
	failing  func()                 // if set, hears of its failure before anybody else can
	refusal  error                  // why it never was in the queue
	partial  bool                   // its spec is only the part that the record has
	limiter  string                 // what narrows its choice of GPUs
	stuck    bool                   // its directory does not answer, so it passes up offers
	warned   time.Time              // a visitor, that Ctrl-C would take it out of the queue
	waited   bool                   // it did not start at once
	peak     int64                  // of GPU memory, in MiB, as far as -m auto knows
	wait     wait
	attempt  *attempt      // the latest
	released *history.Line // as it stood when its GPUs were given back
}

// OpenQueue opens the pool, with the user's records behind its history.
func OpenQueue(warn func(string)) (*queue.Queue, error) {
	q, err := queue.Open(queue.Locate(), warn)
	if err == nil {
		q.Verdict = Verdict
	}
	return q, err
}

func openQueue(console *terminal.Console) (*queue.Queue, error) {
	return OpenQueue(func(warning string) { console.Say("warning: " + warning) })
}

func newKeeper(q *queue.Queue, m job.Machine, console *terminal.Console, store *private.Store) *keeper {
	k := &keeper{
		Loop: life.New(m, console), queue: q, home: &home{Store: store},
		supervisors: &supervisors{apart: m.Spec.Detached}, syncer: new(syncer),
	}
	k.Do, k.Follow, k.Alarm = k.obey, k.follow, k.notifyWarning
	return k
}

// newJobKeeper is for a job that has yet to be queued.
func newJobKeeper(spec *job.Spec, console *terminal.Console) (*keeper, error) {
	q, err := openQueue(console)
	if err != nil {
		return nil, err
	}
	plan, err := spec.Plan()
	if err != nil {
		return nil, err
	}
	showClaimant(spec)
	k := newKeeper(q, job.NewMachine("", job.Plain, spec), console, private.Open(q.Paths.Live))
	if plan != nil {
		k.Kind, spec.Sweep = job.Sweep, "" // the keeper's copy is the only one
		k.sweep = newSweeper(k, plan)
	}
	return k, nil
}

// storedSpec is the spec as it is stored, or nil for one that is not.
func (k *keeper) storedSpec() []byte {
	spec := k.Spec
	if k.Kind == job.Run || k.partial {
		return nil
	}
	if k.sweep != nil && spec.Sweep == "" && spec.SetPlan(k.sweep.plan) != nil {
		return nil
	}
	return spec.Encode()
}

// saveSpec stores the spec, for --rerun and --restore.
func (k *keeper) saveSpec() {
	spec, h, detached := k.storedSpec(), k.home, k.Spec.Detached
	if spec == nil {
		return
	}
	h.stored.do(func() {
		// An id comes round again only when the pool's files were lost. The older
		// job may still be waiting to be restored.
		if detached || !h.Unfinished(h.id) {
			_ = h.Write(h.id, private.SpecName, spec, detached) // the job runs all the same
		}
	})
}

// note says what -q leaves out.
func (k *keeper) note(format string, args ...any) {
	if !k.Spec.Quiet {
		k.Console.Say(fmt.Sprintf(format, args...))
	}
}

func (k *keeper) obey(order job.Order) {
	if k.member == nil {
		if order == job.Leave && k.refusal == nil && k.Outcome.Code == job.ExitGaveUp {
			k.Console.Say(k.Outcome.Reason)
		}
		return
	}
	switch order {
	case job.Prepare:
		k.prepare()
	case job.Launch:
		k.launch()
	case job.Offload:
		k.attempt.offload()
	case job.Reload:
		k.attempt.reload()
	case job.Publish:
		k.publish()
	case job.Save:
		k.saveSpec()
		k.home.stored.finish(homeTimeout) // before the answer, after which --rerun may read it
		if k.sweep != nil {
			k.member.Sync()
		}
	case job.Record:
		k.writeRecord()
	case job.Release:
		k.release()
	case job.Rejoin:
		k.rejoin()
	case job.Leave:
		k.leave()
	}
}

// follow turns what others have decided about the job into events.
func (k *keeper) follow() {
	if k.member == nil {
		return
	}
	if key := k.member.Job.Key; key != k.Key {
		k.Console.Say(fmt.Sprintf("warning: the queue's files were lost, and another job took id %s; this one is now job %s",
			k.Key, key))
		k.Key = key
		k.home.alias(key)
	}
	k.replantRecord()
	switch {
	case k.Phase == job.Waiting:
		k.followQueue()
	case k.Phase >= job.Settling:
	case k.sweep != nil:
		k.sweep.dispatch()
	default:
		k.followHolder()
	}
	if k.sweep != nil && k.Phase < job.Settling {
		k.sweep.lookAhead()
	}
}

func (k *keeper) followHolder() {
	if entry := k.member.Job; entry.ReleasedBy != "" {
		k.queue.Warn("this job's GPUs were released by " + display.Text(entry.ReleasedBy) +
			"; it runs on, but others may be given them")
	} else if len(entry.GPUs) == 0 && entry.Num > 0 && k.released == nil {
		k.queue.Warn("this job's GPUs were released; it runs on, but others may be given them")
	}
	if victor := k.member.Job.EvictedFor; victor != "" && k.Spec.Preemptible && k.Pauses&job.ByYield == 0 && !k.Bounded() {
		k.Send(job.Yield{Why: "for job " + string(victor), Insist: true, Resumable: true})
	}
	if k.Public().Yielded && !k.member.Job.Yielded && !k.member.Behind() {
		k.Send(job.Vacant{})
	}
	if k.Phase == job.Stopping {
		k.attempt.letGo("") // nobody waits for a home to say what no longer matters
	}
	if k.Phase.HasTask() && k.attempt.underWay() {
		k.attempt.warnOfIdleness()
		k.attempt.followStrays()
	}
}

// publish brings the job's entry in line with the machine.
func (k *keeper) publish() {
	p, entry := k.Public(), k.member.Job
	if k.sweep != nil || entry.Phase == state.Reserved {
		p.Phase, p.Note = "", "" // neither ever runs
	}
	changed := k.standAside()
	upToDate := (p.Phase == "" || p.Phase == entry.Phase) && p.Note == entry.Note && p.Cancelled == entry.Cancelled &&
		p.Yielded == entry.Yielded && p.Offloaded == entry.Offloaded && p.Priority == entry.Priority && p.Limit == entry.Limit
	if upToDate && !changed && !k.member.Behind() {
		return // as at the start, which taking up the offer has written
	}
	k.member.Change(func(tx *queue.Tx, entry *state.Job) {
		if p.Phase != "" {
			entry.Enter(p.Phase, p.Note, tx.Now)
		}
		if entry.Priority != p.Priority {
			entry.NextSince = 0
		}
		if p.Yielded && p.Offloaded && !entry.Yielded {
			tx.Resample(entry, tx.Now)
		}
		entry.Yielded, entry.Offloaded, entry.Cancelled, entry.Priority, entry.Limit = p.Yielded, p.Offloaded, p.Cancelled, p.Priority, p.Limit
	})
}

// standAside tells the member whether to pass up offers, and reports whether that is news.
func (k *keeper) standAside() (changed bool) {
	m, suspended, held := k.member, k.Pauses&^job.ByYield != 0 || k.stuck, k.Pauses&job.ByUser != 0
	changed = m.Suspended != suspended || m.PausedByUser != held
	m.Suspended, m.PausedByUser = suspended, held
	return changed
}

func (k *keeper) rejoin() {
	k.released = nil
	if k.attempt != nil {
		k.attempt.dismiss()
	}
	if k.partial {
		k.Send(job.Stop{Outcome: job.Outcome{Cause: job.Shutdown}}) // which leaves it for --restore
		return
	}
	k.standAside()
	if k.sweep == nil {
		k.member.Requeue(k.AtFront, k.Spec.MemoryMiB, k.Delay, k.steer)
	}
	k.home.lowerStopFile()
	k.beginWait()
}

// stood is for how long the jobs that this one is nested in have been paused. It
// stands still with them.
func (k *keeper) stood() (total time.Duration) {
	s, err := k.queue.Peek()
	if err != nil {
		return 0
	}
	now := queue.Now()
	for _, key := range s.Ancestors(k.member.Job.Parent) {
		total += now.Sub(s.Job(key).At) - s.Job(key).Elapsed(now)
	}
	return total
}
