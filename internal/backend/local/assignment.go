package local

import (
	"syscall"
	"time"

	"gpurun/internal/data/state"
	"gpurun/internal/gpu/mps"
	"gpurun/internal/sys/wire"
	"gpurun/wrap"
)

// An assignment is what a keeper tells a supervisor of a task.
type assignment struct {
	ID, Run int64 // as the job joined
	Attempt int

	Path      string
	Args, Env []string
	Dir       string // "" is the keeper's

	StopSignal syscall.Signal // if it was named
	Grace      time.Duration
	GraceOnly  bool

	FirstLines []string // of its log
	UUIDs      []string
	MPS        *mpsRequest

	// If it may start containers.
	Tag   string // for their label
	Notes string // the file that tells of their engines

	// For taking the keeper's place.
	Entry *state.Job
	Spec  wire.Raw // if the job may run again

	unknown wire.Unknown
}

func (a *assignment) Fields(c *wire.Codec) *wire.Unknown {
	wire.Int(c, "id", &a.ID)
	wire.Int(c, "run", &a.Run)
	wire.Int(c, "attempt", &a.Attempt)
	wire.String(c, "path", &a.Path)
	wire.Strings(c, "args", &a.Args)
	wire.Strings(c, "env", &a.Env)
	wire.String(c, "dir", &a.Dir)
	wire.Int(c, "stop_signal", &a.StopSignal)
	wire.Int(c, "grace", &a.Grace)
	wire.Bool(c, "grace_only", &a.GraceOnly)
	wire.Strings(c, "uuids", &a.UUIDs)
	wire.Strings(c, "first_lines", &a.FirstLines)
	wire.Nested(c, "mps", &a.MPS)
	wire.String(c, "tag", &a.Tag)
	wire.String(c, "notes", &a.Notes)
	wire.Nested(c, "entry", &a.Entry)
	wire.Verbatim(c, "spec", &a.Spec)
	return &a.unknown
}

type mpsRequest struct {
	mps.Request
	unknown wire.Unknown
}

func (r *mpsRequest) Fields(c *wire.Codec) *wire.Unknown {
	wire.String(c, "pool", &r.Pool)
	wire.String(c, "job", &r.Job)
	wire.Strings(c, "uuids", &r.UUIDs)
	wire.Ints(c, "indices", &r.Indices)
	wire.Bool(c, "shared", &r.Shared)
	wire.Ints(c, "limit_mib", &r.LimitMiB)
	return &r.unknown
}

// A report is how an assignment has ended.
type report struct {
	wrap.Result
	Refusal   string // why the task could not start
	Unstarted bool   // it may yet, when there is room
	Logged    bool   // all its output is in the log
	unknown   wire.Unknown
}

func (r *report) Fields(c *wire.Codec) *wire.Unknown {
	wire.Int(c, "code", &r.Code)
	wire.Int(c, "signal", &r.Signal)
	wire.Bool(c, "stopped", &r.Stopped)
	wire.String(c, "left", &r.Left)
	wire.String(c, "failed", &r.Failed)
	wire.Bool(c, "unseen", &r.Unseen)
	wire.String(c, "unsaved", &r.Unsaved)
	wire.String(c, "refusal", &r.Refusal)
	wire.Bool(c, "unstarted", &r.Unstarted)
	wire.Bool(c, "logged", &r.Logged)
	return &r.unknown
}

// A message is one line between a keeper and a supervisor, either way.
type message struct {
	Kind       messageKind
	Number     int // a signal, or which question is asked or answered
	Text       string
	PIDs       []int
	Assignment *assignment
	Report     *report
	unknown    wire.Unknown
}

type messageKind int

// A keeper's orders, its questions, and a supervisor's news.
const (
	doStart   messageKind = iota + 1 // comes with the record, the lease, the input and both ends of the output
	doStandBy                        // comes with the record and the lease
	doReplant                        // comes with the record
	doAsk
	doKill
	doSignal
	doThaw
	doSay
	doStartEarly
	doForget

	askFreeze
	askPIDs
	askFlush

	newsAnswer
	newsStarted
	newsSignal
	newsEnded
	newsContainers
)

func (m *message) Fields(c *wire.Codec) *wire.Unknown {
	wire.Int(c, "kind", &m.Kind)
	wire.Int(c, "number", &m.Number)
	wire.String(c, "text", &m.Text)
	wire.Ints(c, "pids", &m.PIDs)
	wire.Nested(c, "assignment", &m.Assignment)
	wire.Nested(c, "report", &m.Report)
	return &m.unknown
}

func (m message) encode() []byte { return append(wire.Marshal(nil, &m), '\n') }
