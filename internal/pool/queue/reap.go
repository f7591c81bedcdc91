package queue

import (
	"os"
	"path/filepath"
	"slices"
	"time"

	"gpurun/internal/data/history"
	"gpurun/internal/data/state"
	"gpurun/internal/job"
	"gpurun/internal/sys/proc"
)

// TagVariable carries Job.Tag in the environment of a job's processes.
const TagVariable = state.TagVariable

var wasCancelled = job.Failure(history.Line{State: history.Cancelled})

// reap drops the jobs that have died. One that ran a task is only a suspect
// until its processes have been looked for: some programs close the lease.
func (tx *Tx) reap(thorough bool, gone []string) {
	tx.Missing = slices.DeleteFunc(tx.Missing, func(key state.Key) bool {
		return tx.Job(key) != nil || tx.q.inspect(key).dead()
	})
	var checked []*state.Job
	for _, j := range tx.Jobs {
		if thorough || j.Phase != state.Waiting || len(j.Over) > 0 || j.Key == tx.Head || j.Key == tx.Watcher ||
			j.Key == tx.Deputy || j.Sweep != nil && j.Away {
			checked = append(checked, j)
		}
	}
	// Backwards, so that a sweep comes after its runs.
	for _, j := range slices.Backward(checked) {
		if j.Phase == state.Reserved {
			tx.expire(j)
			continue
		}
		if tx.self.is(j.Key) {
			continue
		}
		switch lease := tx.q.inspect(j.Key); {
		case lease.marked(ended):
			failure := "did not succeed"
			if lease.marked(succeeded) {
				failure = ""
			} else if j.Cancelled != "" {
				failure = wasCancelled
			}
			// Its user is not charged for the time that it has lain here since.
			j.Since = min(j.Since.Add(max(time.Since(lease.markedAt), 0)), tx.Now)
			tx.remove(j, failure)
		case lease.held:
		case !j.Holds() && tx.q.ring(j.Key) != absent: // only its lease has gone, and it will make another
		case !j.Holds() || slices.Contains(gone, j.Tag()):
			tx.lose(j)
		default:
			tx.suspects = append(tx.suspects, j)
		}
	}
}

func (tx *Tx) expire(reservation *state.Job) {
	if over := reservation.Elapsed(tx.Now) - reservation.Limit; over >= 0 {
		record := LineOf(tx.State, reservation, history.Succeeded, "")
		record.Ended, record.Ran = record.Ended.Add(-over), reservation.Charged(tx.Now.Add(-over))
		tx.End(reservation, record)
	}
}

// lose takes out a job whose keeper has died. A sweep stays for as long as its runs do.
func (tx *Tx) lose(j *state.Job) {
	record := LineOf(tx.State, j, history.Lost, "its gpurun process was killed")
	switch sweep := j.Sweep; {
	case sweep != nil && slices.ContainsFunc(tx.Jobs, func(run *state.Job) bool { return run.Key.Sweep() == j.Key }):
		j.PassOver()
		return
	case j.Cancelled != "":
		record.State, record.Reason, record.ExitCode = history.Cancelled, j.Cancelled, new(job.ExitCancelled)
	case sweep != nil && sweep.Succeeded == sweep.Total: // a run that counts as failed may only be lost
		record.State, record.Reason, record.ExitCode = history.Succeeded, "", new(0)
	}
	tx.End(j, record)
}

// End takes out a job that has no keeper to do so.
func (tx *Tx) End(j *state.Job, record history.Line) {
	tx.lines = append(tx.lines, record)
	tx.remove(j, job.Failure(record))
}

// Drop takes out a job whose verdict is in the history, if it is still there, and tells those who follow it.
func (tx *Tx) Drop(key state.Key, at state.Time, failure string) {
	if j := tx.Job(key); j != nil && j.At == at {
		tx.remove(j, failure)
	} else {
		tx.Announce(key, failure)
	}
}

func (tx *Tx) remove(j *state.Job, failure string) {
	if failure == "" {
		tx.Remove(j, tx.Now)
	} else {
		tx.RemoveFailed(j, tx.Now)
	}
	tx.Announce(j.Key, failure)
	if sweep := tx.Job(j.Key.Sweep()); sweep != nil && sweep.Sweep != nil {
		if failure == "" {
			sweep.Sweep.Succeeded++
		} else {
			sweep.Sweep.Failed++
		}
		if failure == wasCancelled {
			sweep.Sweep.Cancelled++ // its keeper says so too, unless it has been killed
		}
		if j.Cancelled == job.CallerKilled {
			sweep.Cancelled = j.Cancelled // the sweep and its runs had one process
		}
	}
	tx.removed = append(tx.removed, j.Key)
}

// removeFiles comes after the write. If that fails, the leases must still say how their jobs ended.
func (tx *Tx) removeFiles() {
	for _, key := range tx.removed {
		if tx.Job(key) == nil { // or it has been restored
			tx.q.removeFiles(key)
		}
	}
}

// Announce tells those who are to run after a job that it has ended.
func (tx *Tx) Announce(key state.Key, failure string) {
	for _, dependant := range tx.Resolve(key, failure) {
		tx.Ring(dependant.Key)
	}
}

// departed returns the tags of the suspects of which no process is left.
func (q *Queue) departed(suspects []*state.Job) (tags []string) {
	var all []proc.Process
	for _, j := range suspects {
		visible := j.Task != nil && j.Task.Namespace == proc.PIDNamespace()
		if visible && proc.Alive(j.Task.PID, j.Task.PIDStart) || q.ring(j.Key) != absent {
			continue
		}
		if all == nil {
			all = slices.DeleteFunc(proc.All(), proc.Process.Dying)
		}
		if !slices.ContainsFunc(all, q.Paths.Belongs(j, visible)) {
			tags = append(tags, j.Tag())
		}
	}
	return tags
}

// Belongs picks a job's processes, by their session, their environment or the lease that they
// have inherited. visible says that the job's pids are those of our namespace.
// A server that the job has started is spared, as its keeper would have done.
func (paths Paths) Belongs(j *state.Job, visible bool) func(proc.Process) bool {
	joined := int64(time.Duration(j.At) / (time.Second / proc.TicksPerSecond))
	lease, _ := os.Lstat(filepath.Join(paths.Live, leaseName(j.Key))) // nil if it is gone
	return func(p proc.Process) bool {
		if p.Start < joined {
			return false
		}
		if visible && p.Session == j.Task.Session && p.Session > 0 {
			// A leader younger than the task has only been given the same pid.
			leader, err := proc.Read(p.Session)
			if err != nil || leader.Start <= j.Task.PIDStart {
				return true
			}
		}
		// gpurun's own processes hold the lease close-on-exec.
		marked := proc.Getenv(p.PID, TagVariable) == j.Tag() || lease != nil && proc.PassesOn(p.PID, lease)
		return marked && !p.InServer(joined)
	}
}
