// Package job is what a job is, and how its life goes: its Spec, its Outcome,
// and the Machine that leads from one to the other. It touches no file, clock or
// process, and serves this machine and Slurm alike.
package job

import (
	"cmp"
	"fmt"
	"strings"
	"syscall"
	"time"

	"gpurun/internal/data/state"
	"gpurun/internal/sys/wire"
	"gpurun/internal/text/display"
)

// A spec's version says by which rules it runs, so an older gpurun must refuse a newer one.
const (
	firstVersion    = 1
	oldRulesVersion = 2
	specVersion     = 3
)

// Values of Spec.Num that are no count.
const (
	AllGPUs   = -1
	NumUnsaid = -2 // one, or as many as are forced or borrowed
)

// Unset is a duration that was not given.
const Unset time.Duration = -1

// Spec is a job as its owner stores it. It is private: only a spec, never the
// shared state, says what is run and when it is stopped.
type Spec struct {
	Command
	Request
	Granted
	Progress

	// OldRules marks a spec of version 1 or 2. It runs as it was stored: nothing is
	// added to its command or environment, and its leftovers and time limit have
	// the grace period that they had then.
	OldRules bool

	version int
	unknown wire.Unknown
}

// Request is the options as they were typed, or amended.
type Request struct {
	state.Need // what the queue is to know

	TTY      string
	Name     string
	Detached bool
	Log      string
	Quiet    bool
	JSON     bool // a reservation is to be printed so
	Notify   bool
	Snapshot bool
	Borrow   state.Key
	Retry    int
	MaxWait  time.Duration

	Grace       time.Duration
	StopSignal  syscall.Signal
	ExactSignal bool // it was named, so no other takes its place

	AutoMemory  bool // -m auto, which sets MemoryMiB
	MaxParallel int
	MaxFails    int
	Slurm       bool
	SlurmArgs   []string
	Nodes       int
}

// Granted is what the machine policy added at submission.
type Granted struct {
	MaxLimit    time.Duration
	IdleReclaim time.Duration
	MaxGrace    time.Duration
	SetByRoot   RootSettings
	Limited     bool // Limit is the policy's
}

// Progress is how far a job has got, for one that is put back after a crash.
type Progress struct {
	ID           int64
	Submitted    int64 // Unix milliseconds
	Attempts     int
	Retried      int
	Ran          time.Duration // in the attempts that are over
	Origin       int64         // the first of the jobs that this one repeats
	Preset       int64         // an id that was taken for it before it joined
	PausedByUser bool          // by --pause
}

// NewSpec has the defaults.
func NewSpec() *Spec {
	return &Spec{Request: Request{Need: state.Need{Num: NumUnsaid}, MaxWait: Unset, Grace: Unset, StopSignal: syscall.SIGTERM}}
}

// Fields implements wire.Object.
func (s *Spec) Fields(c *wire.Codec) *wire.Unknown {
	wire.Int(c, "version", &s.version)
	wire.Strings(c, "args", &s.Args)
	wire.Bool(c, "shell", &s.Shell)
	wire.Strings(c, "env", (*[]string)(&s.Env))
	wire.String(c, "dir", &s.Dir)
	wire.Int(c, "umask", &s.Umask)
	wire.Bool(c, "cx", &s.AppendN)
	wire.String(c, "input", &s.Input.Text)
	wire.String(c, "input_file", &s.Input.File)
	wire.Bool(c, "input_lost", &s.Input.Lost)
	wire.Verbatim(c, "sweep", &s.Sweep)
	wire.Ints(c, "runs", &s.Runs)
	wire.Strings(c, "params", &s.Params)
	wire.Strings(c, "shown", &s.Shown)
	wire.Strings(c, "secrets", (*[]string)(&s.Secrets))
	wire.String(c, "commit", &s.Commit)
	wire.String(c, "copy", &s.Copy)
	wire.OptionalBool(c, "dirty", &s.Dirty)

	wire.Int(c, "num", &s.Num)
	s.Terms(c)
	wire.String(c, "name", &s.Name)
	wire.String(c, "tty", &s.TTY)
	wire.Bool(c, "detached", &s.Detached)
	wire.String(c, "log", &s.Log)
	wire.Bool(c, "quiet", &s.Quiet)
	wire.Bool(c, "json", &s.JSON)
	wire.Bool(c, "notify", &s.Notify)
	wire.Bool(c, "snapshot", &s.Snapshot)
	wire.String(c, "borrow", &s.Borrow)
	wire.Int(c, "retry", &s.Retry)
	wire.Int(c, "max_wait", &s.MaxWait)
	wire.Int(c, "grace", &s.Grace)
	wire.Int(c, "stop_signal", &s.StopSignal)
	wire.Bool(c, "exact_signal", &s.ExactSignal)
	wire.Bool(c, "auto_memory", &s.AutoMemory)
	wire.Int(c, "max_parallel", &s.MaxParallel)
	wire.Int(c, "max_fails", &s.MaxFails)
	wire.Bool(c, "slurm", &s.Slurm)
	wire.Strings(c, "slurm_args", &s.SlurmArgs)
	wire.Int(c, "nodes", &s.Nodes)

	wire.Int(c, "max_limit", &s.MaxLimit)
	wire.Int(c, "idle_reclaim", &s.IdleReclaim)
	wire.Int(c, "max_grace", &s.MaxGrace)
	wire.Int(c, "decrees", &s.SetByRoot)
	wire.Bool(c, "limited", &s.Limited)

	wire.Int(c, "id", &s.ID)
	wire.Int(c, "submitted", &s.Submitted)
	wire.Int(c, "attempts", &s.Attempts)
	wire.Int(c, "retried", &s.Retried)
	wire.Int(c, "ran", &s.Ran)
	wire.Int(c, "origin", &s.Origin)
	wire.Int(c, "preset", &s.Preset)
	wire.Bool(c, "held", &s.PausedByUser)
	return &s.unknown
}

// Encode is the spec as one line of JSON.
func (s Spec) Encode() []byte {
	if !s.OldRules {
		s.version = specVersion
	} else if s.version != firstVersion {
		s.version = oldRulesVersion
	}
	return append(wire.Marshal(nil, &s), '\n')
}

// DecodeSpec reads what Encode wrote.
func DecodeSpec(data []byte) (*Spec, error) {
	s := new(Spec)
	err := wire.Unmarshal(string(data), s)
	if s.version > specVersion {
		return nil, fmt.Errorf("its spec has format version %d, and this gpurun reads version %d; upgrade gpurun", s.version,
			specVersion)
	}
	if err != nil {
		return nil, fmt.Errorf("its spec is damaged: %w", err)
	}
	s.OldRules = s.version <= oldRulesVersion
	if s.version != firstVersion {
		s.version = 0 // OldRules tells the others apart
	}
	return s, nil
}

// Again is the spec for running an ended job once more, detached, under today's policy.
func (s Spec) Again(id int64) *Spec {
	if s.Limited {
		s.Limit = 0
	}
	if s.AutoMemory {
		s.MemoryMiB = 0
	}
	s.Granted, s.Progress, s.Commit = Granted{}, Progress{Origin: cmp.Or(s.Origin, id)}, ""
	s.Copy, s.Dirty = "", nil
	s.After, s.AfterAny, s.From, s.Borrow, s.MaxWait = nil, nil, "", "", Unset
	s.StartAt = 0
	s.Detached, s.Env = true, s.Env.OutsideJob()
	return &s
}

// Early is how long it is until the time of --at, or 0.
func (s *Spec) Early(now time.Time) time.Duration { return max(time.UnixMilli(s.StartAt).Sub(now), 0) }

// GivesUp reports whether a sweep is to start no more runs, once so many have failed.
func (s *Spec) GivesUp(failed int64) bool { return s.MaxFails > 0 && failed >= int64(s.MaxFails) }

// LogFile is the file of --log for this job or run, or "".
func (s *Spec) LogFile(key state.Key) string { return strings.ReplaceAll(s.Log, "{id}", string(key)) }

// Claim reports whether the job holds GPUs for a process that has called Python's acquire().
func (s *Spec) Claim() bool {
	_, set := s.Env.Lookup(state.ForVariable)
	return set
}

// Logged reports whether the task's output goes to a log, and not to the caller.
func (s *Spec) Logged() bool { return s.Detached || s.Sweep != "" }

// CheckLimit refuses a time limit that the machine policy does not allow.
func (g Granted) CheckLimit(limit time.Duration) error {
	if g.MaxLimit > 0 && limit > g.MaxLimit {
		return fmt.Errorf("%s is longer than the machine policy's max_time; ask for %s or less", display.Duration(limit),
			display.Duration(g.MaxLimit))
	}
	return nil
}

// GraceFor is the time from the stop signal to SIGKILL. Without --grace, a job that
// gives way or runs out of time has longer, since its user wants its work saved.
func (s *Spec) GraceFor(cause Cause) time.Duration {
	grace := s.Grace
	switch {
	case grace != Unset:
	case cause == Preempted, cause == TimedOut && !s.OldRules:
		grace = 300 * time.Second
	default:
		grace = 30 * time.Second
	}
	return min(grace, cmp.Or(s.MaxGrace, grace))
}

// NamedSignal is the stop signal if no other may take its place, and otherwise 0.
func (s *Spec) NamedSignal() syscall.Signal {
	if s.StopSignal == syscall.SIGTERM && !s.ExactSignal {
		return 0
	}
	return s.StopSignal
}
