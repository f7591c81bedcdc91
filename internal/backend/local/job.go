// Package local is one job's life, from joining the queue to its line in the
// history.
//
// A keeper is a single loop. It waits until it has GPUs, starts the task, and
// serves signals, requests and the queue until the task's last process is gone.
// A retry or a pre-emption takes it back to waiting. Once a task runs, trouble
// with the queue or the home directory costs a warning and nothing more.
package local

import (
	"fmt"
	"os"
	"syscall"
	"time"

	"gpurun/internal/job/sweep"
	"gpurun/internal/pool/history"
	"gpurun/internal/pool/queue"
	"gpurun/internal/pool/state"
	"gpurun/internal/task/supervise"
	"gpurun/internal/user/private"
)

// Prefix begins each of gpurun's own lines.
const Prefix = "gpurun: "

type job struct {
	spec    *Spec
	queue   *queue.Queue
	member  *queue.Member
	console *supervise.Console
	signals <-chan os.Signal
	store   *private.Store

	plan  *sweep.Plan // for a sweep, with
	todo  []int64     // the runs that it has not handed out
	tally state.Sweep

	limiter   string // what narrows its choice of GPUs
	dir       string // its private directory, or "" without a home
	helperDir string
	saving    chan struct{} // closed when what goes to the home in the background is there
	logCopy   *logCopy
	started   time.Time
	ran       time.Duration // over all attempts
	counted   time.Duration // against its time limit, in earlier attempts
}

// An ending is how a job, or one attempt at it, came out.
type ending struct {
	state       string // as in the history
	code        int
	reason      string
	interrupted bool
	preempted   bool // it is to run again
}

const bySignal = "by a signal"

func cancelled(reason string) *ending {
	return &ending{state: history.Cancelled, code: ExitCancelled, reason: reason}
}

func interrupted() *ending {
	return &ending{state: history.Cancelled, code: 128 + int(syscall.SIGINT), reason: "by Ctrl-C", interrupted: true}
}

func refused(err error) *ending {
	return &ending{state: history.Failed, code: ExitRefused, reason: err.Error()}
}

func (e *ending) result() supervise.Result {
	return supervise.Result{Code: e.code, Interrupted: e.interrupted}
}

// Run keeps a job in this process. An error means that it was never queued.
func Run(spec *Spec, console *supervise.Console) (supervise.Result, error) {
	j, err := newJob(spec, console)
	if err != nil {
		return supervise.Result{}, err
	}
	if end, err := j.submit(0); end != nil || err != nil {
		if err != nil {
			return supervise.Result{}, err
		}
		return end.result(), nil
	}
	if spec.Reserve {
		return j.reserve().result(), nil
	}
	j.saveInBackground()
	id := j.id() // the console calls from another goroutine
	console.OnHangUp(func() (*os.File, error) { return j.store.OpenLog(id, 0) })
	return j.live().result(), nil
}

func newJob(spec *Spec, console *supervise.Console) (*job, error) {
	paths := queue.Locate()
	q, err := queue.Open(paths, func(warning string) { console.Say("warning: " + warning) })
	if err != nil {
		return nil, err
	}
	plan, err := spec.Plan()
	return &job{spec: spec, plan: plan, queue: q, console: console, store: private.Open(paths.Live)}, err
}

func (j *job) key() state.Key { return j.member.Job.Key }

// note says what -q leaves out.
func (j *job) note(format string, args ...any) {
	if !j.spec.Quiet {
		j.console.Say(fmt.Sprintf(format, args...))
	}
}

func (j *job) live() *ending {
	if j.plan != nil {
		return j.finish(j.runSweep())
	}
	j.prepare()
	for {
		if end := j.wait(); end != nil {
			return j.finish(end)
		}
		end := j.attempt()
		switch {
		case end.preempted:
			j.note("job %s has given way, and waits to run again", j.key())
		case (end.state == history.Failed || end.state == history.TimedOut) && j.spec.Retried < j.spec.Retry:
			j.spec.Retried++
			j.counted = 0
			j.note("job %s failed with exit code %d; retry %d of %d", j.key(), end.code, j.spec.Retried, j.spec.Retry)
		default:
			return j.finish(end)
		}
		j.member.Requeue(end.preempted)
		j.markWaiting()
	}
}

func (j *job) record(end *ending) history.Record {
	// Others add to the job's usage as they sample the driver.
	if own := j.member.Job; own.View != "" && j.ran > settleTime {
		if s, err := j.queue.Peek(); err == nil && s.Job(own.Key) != nil {
			own.Usage = s.Job(own.Key).Usage
		}
	}
	record := queue.RecordOf(j.member.State, j.member.Job, end.state, end.reason)
	record.ExitCode, record.Attempts = &end.code, j.spec.Attempts
	if !j.started.IsZero() {
		record.Started = j.started
	}
	if j.plan == nil {
		record.Ran = j.ran
	}
	return record
}

func (j *job) finish(end *ending) *ending {
	if j.spec.Detached && end.reason == bySignal {
		j.strand()
		return end
	}
	record := j.record(end)
	j.markEnded()
	j.awaitLogCopy()
	j.member.Leave(record)
	if end.code == ExitRefused && end.reason != "" || end.code == ExitGaveUp && record.Started.IsZero() {
		j.console.Say(end.reason)
	} else {
		j.note("%s", closingLine(record))
	}
	j.notifyEnd(record)
	j.tidy()
	return end
}

// strand leaves a detached job for --restore, because SIGTERM is how a machine
// shuts down. It lingers until the others have had theirs, or they would be
// started or cancelled on its account.
func (j *job) strand() {
	j.note("job %s was cut off by a signal; gpurun --restore brings it back", j.key())
	time.Sleep(500 * time.Millisecond)
	j.member.Withdraw("was cut off by a signal")
}
