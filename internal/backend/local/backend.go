package local

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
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
	"gpurun/internal/view/display"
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
	runs     map[state.Key][]job.Listing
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
		if k.sweep == nil && (spec.Retry > 0 || spec.Preemptible) {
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
			console.KeepLog(func() supervise.Log { return k.home.KeepTerminal(k.home.id, job.Prefix) })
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

// List implements backend.Backend.
func (b *Backend) List() (jobs []job.Listing, err error) {
	if b.state, err = b.Queue.Snapshot(); err != nil {
		return nil, err
	}
	b.runs, b.stranded = map[state.Key][]job.Listing{}, Stranded(b.Store, b.Queue, b.state)
	for _, j := range b.state.Jobs {
		info := j.Describe()
		jobs = append(jobs, job.Listing{
			Key: j.Key, UID: j.UID, Name: info.Name, Submitted: time.UnixMilli(info.Submitted), Holds: j.Holds(), Sweep: j.Sweep != nil, Reserve: j.Reserve,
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
			s, err := b.Queue.Snapshot()
			if err == nil && s.Job(key) == nil && !b.Queue.Alive(key) && !b.toCome(s, key) {
				return true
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

func (b *Backend) toCome(s *state.State, run state.Key) bool {
	if sweep := s.Job(run.Sweep()); sweep == nil || sweep.Sweep == nil || sweep.Sweep.Left == 0 {
		return false
	}
	record, ended := b.Queue.Ended(run)
	return !ended || cutShort(record, s.Job(run.Sweep()))
}

// Ask implements backend.Backend.
func (b *Backend) Ask(key state.Key, verb, argument string) (string, error) {
	j := b.state.Job(key)
	switch id, run := key.Split(); {
	case j == nil && run == 0 && slices.Contains(b.stranded, id):
		return "", b.abandon(key, job.Cancel(afterCrash))
	case j == nil:
		return b.Queue.Ask(key.Sweep(), verb, strconv.FormatInt(run, 10), askPatience, true)
	case j.Phase == state.Reserved:
		return "", b.changeReservation(key, verb, argument)
	case verb == job.VerbCancel:
		return b.cancel(j)
	case verb == job.VerbAmend:
		return b.Queue.Ask(key, verb, argument, askPatience, false)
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

func (b *Backend) cancel(j *state.Job) (string, error) {
	reply, err := b.Queue.Ask(j.Key, job.VerbCancel, "", askPatience, true)
	if errors.Is(err, queue.ErrNoKeeper) {
		return b.cancelOrphan(j)
	}
	return reply, err
}

// changeReservation does for a reservation what a keeper does for a job.
func (b *Backend) changeReservation(key state.Key, verb, argument string) error {
	amend, err := parseAmend(argument)
	policy, _ := b.Queue.ReadPolicy() // as much of it as is good
	limit, reason := *cmp.Or(amend.Limit, new(time.Duration)), "by "+display.User(os.Geteuid())
	switch {
	case verb == job.VerbCancel:
	case verb != job.VerbAmend:
		return fmt.Errorf("job %s is a reservation, and has nothing to %s", key, verb)
	case err != nil || limit == 0 || amend.Priority != nil:
		return errors.New("a reservation has only its length to change; give -t TIME, counted from its start")
	case policy.Trusted && policy.MaxTime > 0 && limit > policy.MaxTime:
		return fmt.Errorf("the machine policy's max_time is %s; ask for no more", display.Duration(policy.MaxTime))
	}
	_, err = b.Queue.Insist(func(tx *queue.Tx) error {
		switch j := tx.Job(key); {
		case j == nil || j.Phase != state.Reserved:
		case verb == job.VerbCancel:
			tx.End(j, queue.RecordOf(tx.State, j, history.Cancelled, reason))
		default:
			j.Limit = limit
			tx.Ring(tx.Watcher)
		}
		return nil
	})
	return err
}
