package local

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"gpurun/internal/job/sweep"
	"gpurun/internal/pool/state"
	"gpurun/internal/sys/wire"
	"gpurun/internal/user/private"
)

// specVersion changes only when an older release would run a spec wrongly.
const specVersion = 1

// Values of Spec.Num that are no count.
const (
	AllGPUs   = -1
	NumUnsaid = -2 // one, or as many as are forced or borrowed
)

// Unset is a duration that was not given.
const Unset time.Duration = -1

// Spec is all that a user asked of a job. It is private: only a spec, never the
// shared state, says what is run and when it is stopped.
type Spec struct {
	Args     []string
	Shell    bool // Args is sh -c STRING
	Env      []string
	Dir      string
	Umask    int
	Name     string
	AppendN  bool // --cx
	Detached bool
	Log      string
	Quiet    bool
	Notify   bool

	Num                    int
	Force, Prefer, Exclude []string // as typed
	Model                  string
	MemoryMiB, Fraction    int64
	MPS                    bool
	Preemptible            bool
	Checkpoint             bool
	Borrow                 state.Key
	Reserve                bool // for Limit, with no command

	Priority        int
	After, AfterAny []state.Key
	Retry           int
	Limit           time.Duration
	MaxWait         time.Duration
	Grace           time.Duration
	StopSignal      syscall.Signal

	Sweep       wire.Raw // a sweep.Plan
	Runs        []int64  // of the sweep; none means all
	MaxParallel int

	Slurm     bool // it is handed to Slurm
	SlurmArgs []string

	// From the machine policy, as it was at submission.
	MaxLimit    time.Duration
	IdleReclaim time.Duration

	// For a job that is put back after a crash.
	ID        int64
	Submitted int64 // Unix milliseconds
	Attempts  int
	Retried   int

	version int
	unknown wire.Unknown
}

// NewSpec has the defaults.
func NewSpec() *Spec {
	return &Spec{version: specVersion, Num: NumUnsaid, MaxWait: Unset, Grace: Unset, StopSignal: syscall.SIGTERM}
}

// Fields implements wire.Object.
func (s *Spec) Fields(c *wire.Codec) *wire.Unknown {
	wire.Int(c, "version", &s.version)
	wire.Strings(c, "args", &s.Args)
	wire.Bool(c, "shell", &s.Shell)
	wire.Strings(c, "env", &s.Env)
	wire.String(c, "dir", &s.Dir)
	wire.Int(c, "umask", &s.Umask)
	wire.String(c, "name", &s.Name)
	wire.Bool(c, "cx", &s.AppendN)
	wire.Bool(c, "detached", &s.Detached)
	wire.String(c, "log", &s.Log)
	wire.Bool(c, "quiet", &s.Quiet)
	wire.Bool(c, "notify", &s.Notify)
	wire.Int(c, "num", &s.Num)
	wire.Strings(c, "force", &s.Force)
	wire.Strings(c, "prefer", &s.Prefer)
	wire.Strings(c, "exclude", &s.Exclude)
	wire.String(c, "model", &s.Model)
	wire.Int(c, "memory_mib", &s.MemoryMiB)
	wire.Int(c, "fraction", &s.Fraction)
	wire.Bool(c, "mps", &s.MPS)
	wire.Bool(c, "preemptible", &s.Preemptible)
	wire.Bool(c, "cuda_checkpoint", &s.Checkpoint)
	wire.String(c, "borrow", &s.Borrow)
	wire.Bool(c, "reserve", &s.Reserve)
	wire.Int(c, "priority", &s.Priority)
	wire.Strings(c, "after", &s.After)
	wire.Strings(c, "after_any", &s.AfterAny)
	wire.Int(c, "retry", &s.Retry)
	wire.Int(c, "limit", &s.Limit)
	wire.Int(c, "max_wait", &s.MaxWait)
	wire.Int(c, "grace", &s.Grace)
	wire.Int(c, "stop_signal", &s.StopSignal)
	wire.Verbatim(c, "sweep", &s.Sweep)
	wire.Ints(c, "runs", &s.Runs)
	wire.Int(c, "max_parallel", &s.MaxParallel)
	wire.Bool(c, "slurm", &s.Slurm)
	wire.Strings(c, "slurm_args", &s.SlurmArgs)
	wire.Int(c, "max_limit", &s.MaxLimit)
	wire.Int(c, "idle_reclaim", &s.IdleReclaim)
	wire.Int(c, "id", &s.ID)
	wire.Int(c, "submitted", &s.Submitted)
	wire.Int(c, "attempts", &s.Attempts)
	wire.Int(c, "retried", &s.Retried)
	return &s.unknown
}

// Encode is the spec as one line of JSON.
func (s *Spec) Encode() []byte { return append(wire.Marshal(nil, s), '\n') }

// Save stores the spec where LoadSpec finds it.
func (s *Spec) Save(store *private.Store, id int64) error {
	return store.Write(id, specName, s.Encode(), true)
}

// DecodeSpec reads what Encode wrote.
func DecodeSpec(data []byte) (*Spec, error) {
	s := new(Spec)
	err := wire.Unmarshal(string(data), s)
	if s.version > specVersion {
		return nil, fmt.Errorf("its spec has format version %d, and this gpurun reads version %d; upgrade gpurun", s.version, specVersion)
	}
	if err != nil {
		return nil, fmt.Errorf("its spec is damaged: %w", err)
	}
	return s, nil
}

// SetPlan makes the job a sweep.
func (s *Spec) SetPlan(plan *sweep.Plan) error {
	data, err := json.Marshal(plan)
	s.Sweep = wire.Raw(data)
	return err
}

// Plan is the job's sweep, or nil.
func (s *Spec) Plan() (*sweep.Plan, error) {
	if s.Sweep == "" {
		return nil, nil
	}
	plan := new(sweep.Plan)
	if err := json.Unmarshal([]byte(s.Sweep), plan); err != nil {
		return nil, fmt.Errorf("the sweep in its spec is damaged: %w", err)
	}
	return plan, nil
}

// RunList lists the numbers of the sweep's runs.
func (s *Spec) RunList(plan *sweep.Plan) []int64 {
	if s.Runs != nil {
		return slices.Clone(s.Runs)
	}
	runs := make([]int64, plan.Len())
	for i := range runs {
		runs[i] = int64(i + 1)
	}
	return runs
}

// Getenv looks in the job's environment.
func (s *Spec) Getenv(name string) (value string, set bool) {
	for _, entry := range s.Env {
		if value, set = strings.CutPrefix(entry, name+"="); set {
			return value, true
		}
	}
	return "", false
}

// The grace periods that apply without --grace.
const (
	defaultGrace    = 30 * time.Second
	preemptionGrace = 300 * time.Second
)

// GracePeriod is the time from the stop signal to SIGKILL.
func (s *Spec) GracePeriod() time.Duration { return s.graceOr(defaultGrace) }

// graceOr is the grace period that was asked for, or else this one.
func (s *Spec) graceOr(usual time.Duration) time.Duration {
	if s.Grace == Unset {
		return usual
	}
	return s.Grace
}
