package local

import (
	"strings"
	"time"

	"gpurun/internal/data/history"
	"gpurun/internal/data/state"
	"gpurun/internal/job"
	"gpurun/internal/pool/queue"
	"gpurun/internal/text/display"
)

// release gives the GPUs back, before the job has ended.
func (k *keeper) release() {
	if k.released == nil {
		k.released = new(k.line())
		k.member.Change(func(tx *queue.Tx, entry *state.Job) { tx.Unclaim(entry, tx.Now) })
	}
}

// line is the job's line for the history, were it to end now.
func (k *keeper) line() history.Line {
	own, o := k.member.Job, k.Outcome
	// Others add to the job's usage as they sample the driver.
	if own.View != "" && k.Spec.Ran > announceAfter {
		if s, err := k.queue.Peek(); err == nil && s.Job(own.Key) != nil {
			own.Usage = s.Job(own.Key).Usage
		}
	}
	line := withCode(queue.LineOf(k.member.State, own, o.State(), k.Reason()), k.code)
	if own.ReleasedBy != "" {
		line.Reason = strings.TrimPrefix(line.Reason+"; its GPUs were released by "+display.Text(own.ReleasedBy), "; ")
	}
	line.Started, line.CauseClass = k.Started, o.Class
	if o.Cause != job.Lost {
		line.ExitCode = &o.Code
	}
	if k.sweep != nil {
		return line
	}
	line.Attempts, line.Ran, line.Suspects = k.Spec.Attempts, k.Spec.Ran, k.suspects
	if k.attempt != nil {
		line.PID = k.attempt.pid
	}
	if k.released != nil {
		line.GPUs, line.Share, line.Ended = k.released.GPUs, k.released.Share, k.released.Ended
	}
	return line
}

func (k *keeper) leave() {
	k.Console.Progress("")
	if k.failing != nil && k.Phase == job.Ended && (history.Line{State: k.Outcome.State()}).Fails() {
		k.failing()
	}
	k.awaitCode()
	k.deliverOutputs()
	if k.sweep != nil {
		k.sweep.conclude()
	}
	switch {
	case k.Spec.Reserve && k.Outcome.Succeeded():
		k.member.Close() // the claim stays behind, with no process
	case k.Phase == job.Stranded:
		k.strand()
	default:
		k.finish()
	}
	if k.Kind != job.Run || k.crowded == nil { // a sweep's are for its next runs
		k.supervisors.dismiss()
	}
	k.log.close()
}

func (k *keeper) finish() {
	line, closing := k.Spec.Public(k.line()), ""
	switch o := k.Outcome; {
	case o.Code == job.ExitRefused && o.Reason != "", o.Code == job.ExitGaveUp && k.Started.IsZero():
		k.Console.Say(o.Reason)
	case k.log == nil:
		closing = job.ClosingLine(line) // later, since a terminal may be slow
	case !k.Spec.Quiet:
		k.Console.Say(job.ClosingLine(line))
	}
	// Those who wait for the job are to find all its output, but a slow file does not hold up the GPUs.
	if !k.log.flush(20*time.Millisecond) || !k.Console.FlushLog(20*time.Millisecond) {
		k.release()
		k.log.flush(5 * time.Second)
		k.Console.FlushLog(time.Second)
	}
	if k.inHistory {
		k.member.Withdraw(job.Failure(line))
	} else {
		k.inHistory = k.member.Leave(line)
	}
	if closing != "" {
		k.note("%s", closing)
	}
	k.releaseSnapshot()
	k.closeRecord()
	if k.attempt != nil {
		k.attempt.dismiss()
	}
	if line.PeakMiB != nil {
		k.peak = *line.PeakMiB
	}
	k.notifyEnd(line)
	k.tidy()
}

// strand leaves a detached job for --restore, because SIGTERM is how a machine
// shuts down. It lingers until the others have had theirs, or they would be
// started or cancelled on its account.
func (k *keeper) strand() {
	k.note("job %s was cut off by a signal; gpurun --restore brings it back", k.Key)
	time.Sleep(500 * time.Millisecond)
	k.log.flush(homeTimeout)
	k.member.Withdraw("was cut off by a signal")
	k.record.Unlock(k.home.run)
	if k.attempt != nil {
		k.attempt.dismiss()
	}
	k.home.stored.finish(5 * time.Second)
}

// tidy runs after the GPUs have been given back.
func (k *keeper) tidy() {
	if k.Kind == job.Run {
		h := k.home
		h.stored.try(homeTimeout, func() error {
			h.MakeRoom(h.id, h.run, func(run int64) bool { return k.queue.Alive(state.NewKey(h.id, run)) })
			return nil
		})
		return
	}
	h, live := k.home, map[int64]bool{k.home.id: true}
	for _, other := range k.member.State.Jobs {
		id, _ := other.Key.Split()
		live[id] = true
	}
	h.stored.do(func() {
		h.Prune(func(id int64) bool { return live[id] || h.Unfinished(id) || k.queue.Alive(state.NewKey(id, 0)) })
	})
	h.stored.finish(5 * time.Second)
}
