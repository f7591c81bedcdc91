package state

import (
	"slices"
	"strconv"
	"time"

	"gpurun/internal/sys/wire"
)

// WholeCard is the value of Need.Fraction that means 100%.
const WholeCard = 10_000

// Job is one entry in the queue. A sweep is one entry that never runs itself:
// each offer to it becomes a new entry, for one run.
type Job struct {
	Key  Key
	UID  int
	At   Time // when it joined. With Key, it tells this job from every other
	Kind Kind // 0 if not known
	Need
	Progress
	Sweep *Sweep
	Info  wire.Raw // an Info, which only reports need to decode

	unknown wire.Unknown
}

// Need is what a job asks of the pool. Its spec has it as typed; its entry has
// the count settled, and GPUs named by GPU.Key.
type Need struct {
	Num      int
	Priority int
	Limit    time.Duration // of running time
	StartAt  int64         // from --at, in Unix milliseconds: it is not to start sooner
	View     string        // of the driver; "" if the keeper has none to ask

	Force, Prefer, Exclude []string
	Only                   []string // if set, all that the job can see
	Model                  string

	FailedOn []string // it is to have others if they are free; the last is to be avoided most
	SetAside []string // it waits for others, as long as there are enough that work

	MemoryMiB int64 // a share of each GPU, or
	Fraction  int64 // the same as a part of WholeCard
	Guessed   bool  // gpurun chooses the share, so no other user is to bear its being wrong

	CPUs   int
	RAMMiB int64

	MPS, Preemptible, Checkpoint, Reserve bool

	Parent          Key   // shares out this job's GPUs
	From            Key   // was queued from inside this job, and has GPUs of its own
	Over            []Key // borrows from the last, which borrows from the one before
	After, AfterAny []Key // dependencies that have not ended
}

// Terms stores all but Num, for an entry and a spec alike.
func (n *Need) Terms(c *wire.Codec) {
	wire.String(c, "view", &n.View)
	wire.Int(c, "priority", &n.Priority)
	wire.Int(c, "limit", &n.Limit)
	wire.Int(c, "start_at", &n.StartAt)
	wire.Strings(c, "force", &n.Force)
	wire.Strings(c, "prefer", &n.Prefer)
	wire.Strings(c, "exclude", &n.Exclude)
	wire.Strings(c, "only", &n.Only)
	wire.Strings(c, "failed_on", &n.FailedOn)
	wire.Strings(c, "set_aside", &n.SetAside)
	wire.String(c, "model", &n.Model)
	wire.Int(c, "memory_mib", &n.MemoryMiB)
	wire.Int(c, "fraction", &n.Fraction)
	wire.Bool(c, "guessed", &n.Guessed)
	wire.Int(c, "cpus", &n.CPUs)
	wire.Int(c, "ram_mib", &n.RAMMiB)
	wire.Bool(c, "mps", &n.MPS)
	wire.Bool(c, "preemptible", &n.Preemptible)
	wire.Bool(c, "cuda_checkpoint", &n.Checkpoint)
	wire.Bool(c, "reserve", &n.Reserve)
	wire.String(c, "parent", &n.Parent)
	wire.String(c, "from", &n.From)
	wire.Strings(c, "over", &n.Over)
	wire.Strings(c, "after", &n.After)
	wire.Strings(c, "after_any", &n.AfterAny)
}

// Progress is what has happened to a job.
type Progress struct {
	Phase            Phase
	GPUs             []string // its claim
	Since            Time     // when it was offered, started or last resumed
	Ran              time.Duration
	NextSince        Time          // when it became its user's next job
	AnswerBy         Time          // it has been called, and is away if it has not answered by then
	NotBefore        Time          // it is not to start sooner
	Away             bool          // it does not answer, so it is passed over
	PausedByUser     bool          // its user has paused it, so it is not to start
	Cancelled        string        // by whom, once it has been: whatever else ends it, that is its end
	ReleasedBy       string        // who has taken GPUs from it with --release
	Booked           bool          // it is a booking that has begun, whose user's jobs may use its GPUs
	Lacked           time.Duration // the GPU time that such a booking has gone without, on the GPUs that it now has
	SetByRoot        bool          // root has set the length of this reservation
	AtFront          bool          // it was pre-empted, and goes before its equals
	DependencyFailed string        // why it must be cancelled
	Note             string        // why it is paused or stopping

	EvictedFor      Key  // it is asked to give way to this job
	Yielded         bool // it is paused until nobody else wants its GPUs
	Offloaded       bool // its GPU memory is free while it is paused
	YieldsByPausing bool // it has given way by pausing, which frees none of the host's memory

	Task  *Task
	Usage *Usage
}

// Fields implements wire.Object.
func (j *Job) Fields(c *wire.Codec) *wire.Unknown {
	wire.String(c, "id", &j.Key)
	wire.Int(c, "uid", &j.UID)
	wire.Int(c, "at", &j.At)
	wire.Int(c, "num", &j.Num)
	wire.Verbatim(c, "info", &j.Info)
	wire.Int(c, "kind", &j.Kind)
	if c.Done() {
		return &j.unknown // most waiters have no more
	}
	j.Terms(c)
	wire.String(c, "phase", &j.Phase)
	wire.Strings(c, "gpus", &j.GPUs)
	wire.Int(c, "since", &j.Since)
	wire.Int(c, "ran", &j.Ran)
	wire.Int(c, "next_since", &j.NextSince)
	wire.Int(c, "answer_by", &j.AnswerBy)
	wire.Int(c, "not_before", &j.NotBefore)
	wire.Bool(c, "away", &j.Away)
	wire.Bool(c, "held", &j.PausedByUser)
	wire.String(c, "cancelled", &j.Cancelled)
	wire.String(c, "released_by", &j.ReleasedBy)
	wire.Bool(c, "booked", &j.Booked)
	wire.Int(c, "lacked", &j.Lacked)
	wire.Bool(c, "decreed", &j.SetByRoot)
	wire.Bool(c, "front", &j.AtFront)
	wire.String(c, "doomed", &j.DependencyFailed)
	wire.String(c, "note", &j.Note)
	wire.String(c, "evicted_for", &j.EvictedFor)
	wire.Bool(c, "yielded", &j.Yielded)
	wire.Bool(c, "offloaded", &j.Offloaded)
	wire.Bool(c, "pauses", &j.YieldsByPausing)
	wire.Nested(c, "task", &j.Task)
	wire.Nested(c, "usage", &j.Usage)
	wire.Nested(c, "sweep", &j.Sweep)
	return &j.unknown
}

// Holds reports whether the job has taken up its GPUs.
func (j *Job) Holds() bool { return j.Phase != Waiting && j.Phase != Offered }

// Waits reports whether the job's keeper is waiting for GPUs, to start or to go on.
func (j *Job) Waits() bool { return j.Phase == Waiting || j.Yielded }

// Covers reports whether the job's claim takes in all of the other's.
func (j *Job) Covers(other *Job) bool {
	return !slices.ContainsFunc(other.GPUs, func(key string) bool { return !slices.Contains(j.GPUs, key) })
}

// Shares reports whether the job asks for a part of each GPU.
func (n *Need) Shares() bool { return n.MemoryMiB > 0 || n.Fraction > 0 }

// Lender is the job that this one borrows from, or "".
func (n *Need) Lender() Key {
	if len(n.Over) == 0 {
		return ""
	}
	return n.Over[len(n.Over)-1]
}

// Elapsed is the job's running time, without its pauses.
func (j *Job) Elapsed(now Time) time.Duration {
	if !j.Holds() || j.Phase == Paused {
		return j.Ran
	}
	return j.Ran + now.Sub(j.Since)
}

// The variables by which the queue knows a job's processes.
const (
	TagVariable = "GPURUN_JOB_TAG"
	ForVariable = "_GPURUN_FOR" // from gpurun.acquire: the pid for Task.For
)

// Tag marks the job's processes through their environment. Unlike the id, it
// is never shared with a job of another pool.
func (j *Job) Tag() string { return string(j.Key) + "@" + strconv.FormatInt(int64(j.At), 36) }

// Task is a job's command once it has started. Others use these numbers to see
// whether it lives, and never to signal it.
type Task struct {
	Started   int64 // Unix milliseconds
	PID       int
	PIDStart  int64
	Session   int
	Namespace int64 // of the pids
	For       int   // a process outside the task, for which it holds the GPUs

	Containers []string // the ids of those that run
	unknown    wire.Unknown
}

// Fields implements wire.Object.
func (t *Task) Fields(c *wire.Codec) *wire.Unknown {
	wire.Int(c, "started", &t.Started)
	wire.Int(c, "pid", &t.PID)
	wire.Int(c, "pid_start", &t.PIDStart)
	wire.Int(c, "session", &t.Session)
	wire.Int(c, "namespace", &t.Namespace)
	wire.Int(c, "for", &t.For)
	wire.Strings(c, "containers", &t.Containers)
	return &t.unknown
}

// Usage is what the driver's samples have shown of a job.
type Usage struct {
	PeakMiB   int64
	Measured  time.Duration // the time for which the utilisation is known
	Busy      time.Duration // Measured, weighted by the utilisation
	EnergyMJ  int64
	Idle      time.Duration
	IdleSince Time

	RAMMiB, PeakRAMMiB int64 // as its keeper has measured, for a job with a promise
	MilliCPUs          int64
	unknown            wire.Unknown
}

// Fields implements wire.Object.
func (u *Usage) Fields(c *wire.Codec) *wire.Unknown {
	wire.Int(c, "peak_mib", &u.PeakMiB)
	wire.Int(c, "measured", &u.Measured)
	wire.Int(c, "busy", &u.Busy)
	wire.Int(c, "energy_mj", &u.EnergyMJ)
	wire.Int(c, "idle", &u.Idle)
	wire.Int(c, "idle_since", &u.IdleSince)
	wire.Int(c, "ram_mib", &u.RAMMiB)
	wire.Int(c, "peak_ram_mib", &u.PeakRAMMiB)
	wire.Int(c, "millicpus", &u.MilliCPUs)
	return &u.unknown
}

// Sweep counts a sweep's runs.
type Sweep struct {
	Total, Left, Succeeded, Failed int64
	Cancelled                      int64 // of those that Failed counts
	MaxParallel                    int
	Suspects                       []string // by name: the GPUs that it has found to be broken
	Began                          Time     // when its first run was started, or 0
	unknown                        wire.Unknown
}

// Fields implements wire.Object.
func (s *Sweep) Fields(c *wire.Codec) *wire.Unknown {
	wire.Int(c, "total", &s.Total)
	wire.Int(c, "left", &s.Left)
	wire.Int(c, "succeeded", &s.Succeeded)
	wire.Int(c, "failed", &s.Failed)
	wire.Int(c, "cancelled", &s.Cancelled)
	wire.Int(c, "max_parallel", &s.MaxParallel)
	wire.Strings(c, "suspects", &s.Suspects)
	wire.Int(c, "began", &s.Began)
	return &s.unknown
}

// Count adds a run that has ended.
func (s *Sweep) Count(succeeded, cancelled bool) {
	if succeeded {
		s.Succeeded++
		return
	}
	s.Failed++
	if cancelled {
		s.Cancelled++
	}
}

// Info describes a job to people. Its command is masked and cut, and is never run.
type Info struct {
	Name      string
	Command   []string
	Dir       string
	Submitted int64    // Unix milliseconds
	Params    []string // a run's --each values, as NAME=VALUE
	Code
	unknown wire.Unknown
}

// Fields implements wire.Object.
func (i *Info) Fields(c *wire.Codec) *wire.Unknown {
	wire.String(c, "name", &i.Name)
	wire.Strings(c, "command", &i.Command)
	wire.String(c, "dir", &i.Dir)
	wire.Int(c, "submitted", &i.Submitted)
	wire.Strings(c, "params", &i.Params)
	i.CodeFields(c)
	return &i.unknown
}

// Pack is the form in which a Job carries its Info.
func (i Info) Pack() wire.Raw { return wire.Raw(wire.Marshal(nil, &i)) }

// Describe decodes the job's Info.
func (j *Job) Describe() Info {
	var info Info
	_ = wire.Unmarshal(string(j.Info), &info) // show as much as can be read
	return info
}
