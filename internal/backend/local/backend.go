package local

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"gpurun/internal/job"
	"gpurun/internal/pool/history"
	"gpurun/internal/pool/queue"
	"gpurun/internal/pool/state"
	"gpurun/internal/sys/proc"
	"gpurun/internal/task/input"
	"gpurun/internal/task/supervise"
	"gpurun/internal/user/private"
)

// How long a keeper has to answer what takes it no time, and what may take any way of pausing.
const (
	askPatience   = 10 * time.Second
	pausePatience = 15 * time.Minute
)

// Backend is this machine's queue, as one who is no keeper deals with it.
type Backend struct {
	Queue *queue.Queue
	Store *private.Store

	state    *state.State // as of the last List
	latest   *state.State // that, or what Await has seen since
	ends     map[int64]*queue.Ends
	stranded []int64
}

// Accept implements backend.Backend.
func (*Backend) Accept(spec *job.Spec, _ []string) error {
	if jupyter(spec) != 0 {
		spec.TTY = "never" // the terminal is the server's
	}
	return nil
}

// jupyter is the pid of the server that has started the job as a kernel, or 0.
// What a cell starts inherits the variable, but has another parent and no connection file.
func jupyter(spec *job.Spec) int {
	text, _ := spec.Env.Lookup("JPY_PARENT_PID")
	if pid, _ := strconv.Atoi(text); pid > 0 && !spec.Logged() && (pid == os.Getppid() || slices.ContainsFunc(spec.Args, func(arg string) bool {
		return strings.Contains(arg, "kernel-") && strings.Contains(arg, ".json")
	})) {
		return pid
	}
	return 0
}

// Run implements backend.Backend.
func (*Backend) Run(spec *job.Spec, console *supervise.Console) (supervise.Result, error) {
	return keep(spec, console, func(k *keeper) {
		if k.sweep == nil && (spec.Retry > 0 || spec.Preemptible || spec.AutoMemory) {
			k.given = input.Watch(spec.Args)
		}
		if server, err := proc.Read(jupyter(spec)); err == nil {
			k.Kind = job.Kernel
			go func() {
				proc.AwaitDeath(server) // which the kernel, not being its child, would never notice
				k.Tell(job.Signal{Signal: syscall.SIGTERM})
			}()
		}
		k.joined = func() error {
			console.KeepLog(func() supervise.Log { return k.home.KeepTerminal(k.home.id) })
			return nil
		}
	})
}

// Submit implements backend.Backend.
func (*Backend) Submit(spec *job.Spec, say func(string)) (int64, error) {
	origin, _, _ := strings.Cut(os.Getenv(state.TagVariable), "@")
	if state.Key(origin).Valid() {
		spec.From = state.Key(origin)
	}
	return detach(spec, say)
}

func (b *Backend) look() (err error) {
	if b.state, err = b.Queue.Snapshot(); err == nil {
		b.latest, b.ends, b.stranded = b.state, map[int64]*queue.Ends{}, Stranded(b.Store, b.Queue, b.state)
	}
	return err
}

// returning reports whether a job has a keeper and is not in the state, as when --restore is bringing it back.
func (b *Backend) returning() bool {
	kept := sync.OnceValue(keptDirectories)
	return slices.ContainsFunc(unlisted(b.Store, b.state), func(id int64) bool {
		key := state.NewKey(id, 0)
		return kept()[realDir(b.Store, id)] || b.Queue.Alive(key) && b.Queue.Kept(key) // its lease comes before its log
	})
}

// List implements backend.Backend.
func (b *Backend) List() (jobs []job.Listing, err error) {
	if err = b.look(); err == nil && b.returning() {
		if unlock, err := b.Store.Lock(restoreLock); err == nil { // or nothing can be restored
			defer unlock()
		}
		err = b.look()
	}
	if err != nil {
		return nil, err
	}
	entries := slices.Clone(b.state.Jobs)
	for _, a := range b.state.Appointments() {
		if a.Booking != nil && !a.Opened {
			entries = append(entries, a.Booking)
		}
	}
	for _, j := range entries {
		info := j.Describe()
		jobs = append(jobs, job.Listing{
			Key: j.Key, UID: j.UID, Name: info.Name, Submitted: time.UnixMilli(info.Submitted), Holds: j.Holds(), Sweep: j.Sweep != nil, Reserve: j.Reserve,
			Booking: b.state.Coming(j.Key) != nil,
		})
	}
	for _, id := range b.stranded {
		listing := job.Listing{Key: state.NewKey(id, 0), UID: os.Geteuid(), Stranded: true}
		if spec, err := b.Store.Spec(id); err == nil {
			listing.Name, listing.Submitted = spec.Name, time.UnixMilli(spec.Submitted)
		}
		jobs = append(jobs, listing)
	}
	return jobs, nil
}

// Await implements backend.Backend.
func (b *Backend) Await(key state.Key, deadline time.Time) (ended bool) {
	for {
		// While its keeper lives, the job needs no looking at.
		if !b.Queue.Alive(key) {
			if b.over(key) { // one look at the state serves for all the jobs that had ended by then
				return true
			}
			if s, err := b.Queue.Unsettled(); err == nil {
				if b.latest = s; b.over(key) {
					return true
				}
			}
		}
		patience := time.Minute
		if !deadline.IsZero() {
			if patience = time.Until(deadline); patience <= 0 {
				return false
			}
		}
		b.Queue.AwaitEnd(key, patience)
	}
}

func (b *Backend) over(key state.Key) bool {
	s := b.latest
	if s.Job(key) != nil || s.Coming(key) != nil || b.Queue.Alive(key) {
		return false
	}
	sweep := s.Job(key.Sweep())
	if sweep == nil || sweep.Sweep == nil || sweep.Sweep.Left == 0 {
		return true
	}
	id, run := key.Split()
	record, ended := b.endedRuns(id)[run]
	return ended && !cutShort(record, sweep)
}

func (b *Backend) endedRuns(id int64) map[int64]history.Record {
	if b.ends[id] == nil {
		b.ends[id] = new(queue.Ends)
	}
	return b.ends[id].Read(b.Queue, id)
}

// Ask implements backend.Backend.
func (b *Backend) Ask(key state.Key, verb, argument string) (string, error) {
	j, grace := b.state.Job(key), job.Unset
	if text, given := strings.CutPrefix(argument, "grace="); given {
		nanoseconds, _ := strconv.ParseInt(text, 10, 64) // it is from this program
		grace, argument = time.Duration(nanoseconds), ""
	}
	switch id, run := key.Split(); {
	case b.state.Coming(key) != nil:
		return "", b.changeReservation(key, verb, argument)
	case j == nil && run == 0 && slices.Contains(b.stranded, id):
		return b.cancelStranded(key, grace)
	case j == nil:
		return b.Queue.Ask(key.Sweep(), verb, strconv.FormatInt(run, 10), askPatience, true)
	case j.Phase == state.Reserved:
		return "", b.changeReservation(key, verb, argument)
	case verb == job.VerbCancel:
		return b.cancel(j, grace)
	case verb == job.VerbAmend || verb == job.VerbSkip:
		return b.Queue.Ask(key, verb, argument, askPatience, verb == job.VerbSkip)
	}
	reply, err := b.Queue.Ask(key, verb, argument, pausePatience, true)
	switch {
	case errors.Is(err, queue.ErrNoKeeper) && verb == job.VerbResume:
		return b.thawOrphan(j)
	case errors.Is(err, queue.ErrNoKeeper) || errors.Is(err, queue.ErrNoAnswer):
		return "", fmt.Errorf("job %s: %w; see gpurun --status %[1]s", key, err)
	}
	return reply, err
}

// Vacate asks a job to give way until its GPUs are released. Several may be asked at once.
func (b *Backend) Vacate(key state.Key) (string, error) {
	return b.Queue.Ask(key, job.VerbVacate, "", pausePatience, true)
}
