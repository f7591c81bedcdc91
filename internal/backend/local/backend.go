package local

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"gpurun/internal/data/history"
	"gpurun/internal/data/state"
	"gpurun/internal/job"
	"gpurun/internal/pool/queue"
	"gpurun/internal/sys/proc"
	"gpurun/internal/sys/wire"
	"gpurun/internal/task/input"
	"gpurun/internal/task/terminal"
	"gpurun/internal/user/private"
)

// How long a keeper has to answer what takes it no time, and what may take any way of pausing.
const (
	askTimeout   = 10 * time.Second
	pauseTimeout = 15 * time.Minute
)

// Backend is this machine's queue, as one who is no keeper deals with it.
type Backend struct {
	Queue *queue.Queue
	Store *private.Store

	state    *state.State // as of the last List
	latest   *state.State // that, or what Await has seen since
	ends     map[int64]*queue.Ends
	unlisted unlisted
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
	if pid, _ := strconv.Atoi(text); pid > 0 && !spec.Logged() &&
		(pid == os.Getppid() || slices.ContainsFunc(spec.Args, func(arg string) bool {
			return strings.Contains(arg, "kernel-") && strings.Contains(arg, ".json")
		})) {
		return pid
	}
	return 0
}

// Run implements backend.Backend.
func (*Backend) Run(spec *job.Spec, console *terminal.Console) (terminal.Result, error) {
	k, err := newJobKeeper(spec, console)
	if err != nil {
		return terminal.Result{}, err
	}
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
	k.joined = func(entry *state.Job) error {
		console.KeepLog(func() terminal.Log { return k.home.KeepTerminal(k.home.id) })
		return k.createForeground(entry)
	}
	k.Run(k.submit)
	return k.Result(), k.refusal
}

// Submit implements backend.Backend.
func (*Backend) Submit(spec *job.Spec, say func(string)) (int64, error) {
	if err := checkSandbox(spec.Num != 0, say); err != nil {
		return 0, err
	}
	origin, _, _ := strings.Cut(os.Getenv(state.TagVariable), "@")
	if state.Key(origin).Valid() {
		spec.From = state.Key(origin)
	}
	id, _, err := startKeeper(commission{Spec: wire.Raw(bytes.TrimSpace(spec.Encode()))}, nil, say)
	return id, err
}

// List implements backend.Backend.
func (b *Backend) List() (jobs []job.Listing, err error) {
	b.state, err = b.Queue.Snapshot()
	if err != nil {
		return nil, err
	}
	b.latest, b.ends, b.unlisted = b.state, map[int64]*queue.Ends{}, findUnlisted(b.Store, b.Queue, b.state, true)
	entries := slices.Clone(b.state.Jobs)
	for _, a := range b.state.Appointments() {
		if a.Booking != nil && !a.Opened {
			entries = append(entries, a.Booking)
		}
	}
	for _, j := range entries {
		listing := listingOf(j)
		listing.Booking = b.state.Coming(j.Key) != nil
		jobs = append(jobs, listing)
	}
	for _, f := range b.unlisted.returning {
		jobs = append(jobs, listingOf(f.record.Entry))
	}
	for _, f := range b.unlisted.stranded {
		listing := listingOf(f.record.Entry)
		listing.Stranded = true
		jobs = append(jobs, listing)
	}
	for _, id := range b.unlisted.unrecorded {
		listing := job.Listing{Key: state.NewKey(id, 0), UID: os.Geteuid(), Stranded: true}
		if spec, err := b.Store.Spec(id); err == nil {
			listing.Name, listing.Submitted = spec.Name, time.UnixMilli(spec.Submitted)
		}
		jobs = append(jobs, listing)
	}
	return jobs, nil
}

func listingOf(j *state.Job) job.Listing {
	info := j.Describe()
	return job.Listing{
		Key: j.Key, UID: j.UID, Name: info.Name, Submitted: time.UnixMilli(info.Submitted),
		Holds: j.Holds(), Sweep: j.Sweep != nil, Reserve: j.Reserve,
	}
}

// Await implements backend.Backend.
func (b *Backend) Await(key state.Key, deadline time.Time) (ended bool) {
	const shortestNap, longestNap = 250 * time.Microsecond, 100 * time.Millisecond
	for nap := shortestNap; ; nap = min(2*nap, longestNap) {
		// While its keeper lives, the job needs no looking at.
		if !b.Queue.Alive(key) {
			if b.over(key) { // one look at the state serves for all the jobs that had ended by then
				return true
			}
			if s, err := b.Queue.SnapshotForWait(); err == nil {
				b.latest = s
				if b.over(key) {
					return true
				}
			}
		}
		timeout := time.Minute
		if !deadline.IsZero() {
			timeout = time.Until(deadline)
			if timeout <= 0 {
				return false
			}
		}
		waited := b.Queue.AwaitEnd(key, timeout)
		if waited {
			nap = shortestNap // if it has ended, its processes are about to go
		} else {
			time.Sleep(min(timeout, nap))
		}
	}
}

func (b *Backend) over(key state.Key) bool {
	s := b.latest
	if s.Job(key) != nil || s.Coming(key) != nil || b.Queue.Alive(key) || b.returns(key) {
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

func (b *Backend) endedRuns(id int64) map[int64]history.Line {
	if b.ends[id] == nil {
		b.ends[id] = new(queue.Ends)
	}
	return b.ends[id].Read(b.Queue, id)
}

// returns reports whether a job that was not in the state still has the keeper that is to put it back.
func (b *Backend) returns(key state.Key) bool {
	if !slices.ContainsFunc(b.unlisted.returning, func(f finding) bool { return f.key() == key }) {
		return false
	}
	id, _ := key.Split()
	r, err := openRecord(b.Queue, os.Geteuid(), id)
	if err != nil {
		return false
	}
	defer r.Close()
	return r.Kept(0) && examine(r, 0).Stage != job.Over
}

// Ask implements backend.Backend.
func (b *Backend) Ask(key state.Key, action job.Action) (string, error) {
	j, uid := b.state.Job(key), os.Geteuid()
	if j != nil {
		uid = j.UID
	}
	switch {
	case b.state.Coming(key) != nil, j != nil && j.Phase == state.Reserved:
		return "", b.changeReservation(key, action)
	case action.Verb == job.VerbCancel:
		return b.cancel(key, uid, action)
	case action.Verb == job.VerbSkip:
		return b.Queue.Ask(key, action, askTimeout)
	case action.Verb == job.VerbAmend:
		return b.reach(key, uid, action, askTimeout)
	}
	reply, err := b.reach(key, uid, action, pauseTimeout)
	if errors.Is(err, queue.ErrNoAnswer) {
		return "", fmt.Errorf("job %s: %w; see gpurun --status %[1]s", key, err)
	}
	return reply, err
}

// Vacate asks a job to give way until its GPUs are released. Several may be asked at once.
func (b *Backend) Vacate(key state.Key) (string, error) {
	return b.Queue.Ask(key, job.Action{Verb: job.VerbVacate}, pauseTimeout)
}
