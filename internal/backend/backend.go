// Package backend is where jobs run: on this machine, or in Slurm. Its callers
// deal with Jobs, and never know which of the two has a job.
package backend

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"gpurun/internal/backend/local"
	"gpurun/internal/backend/slurm"
	"gpurun/internal/data/state"
	"gpurun/internal/job"
	"gpurun/internal/pool/queue"
	"gpurun/internal/task/terminal"
	"gpurun/internal/user/config"
	"gpurun/internal/user/private"
	"gpurun/status"
)

// Backend is one place for jobs.
type Backend interface {
	// Accept refuses what it cannot do of a spec, which came with these options.
	Accept(spec *job.Spec, options []string) error

	// Run keeps a job in the foreground. An error means that it was never queued.
	Run(*job.Spec, *terminal.Console) (terminal.Result, error)

	// Submit returns once a detached job is safely queued.
	Submit(spec *job.Spec, say func(string)) (id int64, err error)

	// List records the jobs that have ended, and lists the others. Runs adds
	// those that one of its sweeps has yet to start.
	List() ([]job.Listing, error)
	Runs(sweep state.Key) []job.Listing

	// Await reports whether a listed job has ended by the deadline. A zero one is none.
	Await(key state.Key, deadline time.Time) (ended bool)

	// Ask has an action carried out for a listed job.
	Ask(state.Key, job.Action) (words string, err error)
}

// Jobs is one user's dealings with both back ends, under the ids of one pool.
type Jobs struct {
	Queue *queue.Queue // nil until Open
	Store *private.Store
	Local *local.Backend // for what only this machine has: GPUs to vacate, jobs to restore

	Whose int // the uid whose jobs Mine lists and names mean, or Everybody

	Warn func(string) // hears of trouble that stops nothing. It is set before Open

	slurm   *slurm.Desk
	doubted sync.Once
	live    map[state.Key]listed
	runs    map[state.Key]bool // the sweeps whose runs are in live
	names   *names             // of the Find that is under way
	lastOwn ownSpec
}

// Everybody stands for all users.
const Everybody = -1

type listed struct {
	job.Listing
	by Backend
}

// New touches no file.
func New(warn func(string)) *Jobs {
	store := private.Open(queue.Locate().Live)
	return &Jobs{
		Store: store, Local: &local.Backend{Store: store}, slurm: &slurm.Desk{Store: store}, Warn: warn, Whose: os.Geteuid(),
	}
}

// Open opens the pool, which a job that only runs here has no need of.
func (j *Jobs) Open() (err error) {
	if j.Queue != nil {
		return nil
	}
	j.Queue, err = local.OpenQueue(j.Warn)
	if err == nil {
		j.Queue.PutOffCtrlZ, j.Local.Queue, j.slurm.Queue = true, j.Queue, j.Queue
	}
	return err
}

// For is the back end that a spec has been placed with.
func (j *Jobs) For(spec *job.Spec) (Backend, error) {
	if spec.Slurm {
		return j.slurm, j.Open()
	}
	return j.Local, nil
}

// Place chooses the back end by the options and the user's settings, and has it accept the spec.
func (j *Jobs) Place(spec *job.Spec, options []string) error {
	stays, wayOut := slices.Contains(options, "local"), "leave it out"
	if stays && spec.Slurm {
		return errors.New("--local does not go with --slurm or --slurm-arg; leave one of them out")
	}
	if enclosed := queue.Allocation() != "" || os.Getenv(state.TagVariable) != ""; spec.Slurm ||
		!enclosed && !stays && !spec.Reserve {
		personal, err := config.LoadPersonal()
		if err != nil {
			return err // it may say slurm = true
		}
		if personal.Slurm && !spec.Slurm {
			spec.Slurm, wayOut = true, "leave it out, or add --local to overrule slurm = true in "+personal.Path
		}
		if spec.Slurm {
			spec.SlurmArgs = slices.Concat(personal.SlurmArgs, spec.SlurmArgs)
		}
	}
	b, err := j.For(spec)
	if err == nil && !spec.Slurm {
		err = j.EnterAllocation(spec.Num != 0)
	}
	if err == nil {
		err = b.Accept(spec, options)
	}
	if unsupported := (*slurm.OptionError)(nil); errors.As(err, &unsupported) {
		return fmt.Errorf("%w; %s", err, wayOut)
	}
	return err
}

// EnterAllocation gives the pool of an enclosing Slurm allocation its GPUs.
func (j *Jobs) EnterAllocation(needsGPU bool) error {
	if queue.Allocation() == "" {
		return nil
	}
	if err := j.Open(); err != nil {
		return err
	}
	furnished, err := j.slurm.Furnish()
	if err == nil && !furnished && needsGPU {
		err = fmt.Errorf("this is inside Slurm job %s, which has no GPU here (CUDA_VISIBLE_DEVICES names none); ask "+
			"Slurm for some with --gres=gpu:N and start gpurun through srun or sbatch, or use -n 0", queue.Allocation())
	}
	return err
}

// NewID takes an id for a job that must know it before it joins.
func (j *Jobs) NewID() (int64, error) {
	if err := j.Open(); err != nil {
		return 0, err
	}
	stored, _ := j.Store.IDs() // with no home there are none
	return j.Queue.TakeID(stored)
}

// OpenWarily is Open for a command that must answer though the home hangs.
func (j *Jobs) OpenWarily() error {
	if err := j.Open(); err != nil {
		return err
	}
	j.doubted.Do(func() {
		if err := j.Store.Doubt(3 * time.Second); err != nil {
			j.Warn(err.Error())
		}
	})
	return nil
}

// Refresh records the jobs that have ended, and learns which have not.
func (j *Jobs) Refresh() error {
	if err := j.OpenWarily(); err != nil {
		return err
	}
	j.live, j.runs = map[state.Key]listed{}, map[state.Key]bool{}
	for _, b := range []Backend{j.Local, j.slurm} {
		jobs, err := b.List()
		if err != nil {
			return err
		}
		j.add(b, jobs)
	}
	return nil
}

func (j *Jobs) add(b Backend, jobs []job.Listing) {
	for _, listing := range jobs {
		j.live[listing.Key] = listed{listing, b}
	}
}

func (j *Jobs) addRuns(sweep state.Key) {
	if l, found := j.live[sweep]; found && l.Sweep && !j.runs[sweep] {
		j.runs[sweep] = true
		j.add(l.by, l.by.Runs(sweep))
	}
}

// Live finds a job that had not ended at the last Refresh.
func (j *Jobs) Live(key state.Key) (job.Listing, bool) {
	if _, found := j.live[key]; !found {
		j.addRuns(key.Sweep())
	}
	l, found := j.live[key]
	return l.Listing, found
}

// Mine lists the user's live jobs, in order.
func (j *Jobs) Mine() (jobs []job.Listing) {
	for _, l := range j.live {
		if l.UID == j.Whose || j.Whose == Everybody {
			jobs = append(jobs, l.Listing)
		}
	}
	slices.SortFunc(jobs, func(a, b job.Listing) int { return a.Key.Compare(b.Key) })
	return jobs
}

// Await is Backend.Await for any job.
func (j *Jobs) Await(key state.Key, deadline time.Time) (ended bool) {
	_, live := j.Live(key)
	return !live || j.live[key].by.Await(key, deadline)
}

// Ask is Backend.Ask for a job that Live has found.
func (j *Jobs) Ask(key state.Key, action job.Action) (string, error) {
	return j.live[key].by.Ask(key, action)
}

// InSlurm reports whether a live job is there.
func (j *Jobs) InSlurm(key state.Key) bool {
	_, live := j.Live(key)
	return live && j.live[key].by == Backend(j.slurm)
}

// CheckAfter keeps a job on this machine from waiting for one that its queue cannot see.
func (j *Jobs) CheckAfter(spec *job.Spec, key state.Key) error {
	if !spec.Slurm && j.InSlurm(key) {
		return fmt.Errorf("job %s is in Slurm, and a job on this machine cannot wait for it; add --slurm, or use "+
			"gpurun --wait %[1]s first", key)
	}
	return nil
}

// Complete adds to the machine's status the user's jobs that are elsewhere.
func (j *Jobs) Complete(r *status.Report) {
	if jobs := j.slurm.Lately(); len(jobs) > 0 {
		r.Jobs = append(r.Jobs, jobs...)
		slices.SortStableFunc(r.Jobs, func(a, b status.Job) int { return job.KeyOf(a).Compare(job.KeyOf(b)) })
		// A login node needs no GPUs.
		r.Warnings = slices.DeleteFunc(r.Warnings, func(warning string) bool { return warning == local.ErrNoPool.Error() })
	}
}
