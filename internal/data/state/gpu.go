package state

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"gpurun/internal/sys/wire"
)

// Unknown stands for a figure that the driver does not give.
const Unknown = -1

// GPU is a card or a MIG instance.
type GPU struct {
	UUID     string // "" if it is only declared
	Index    int
	Instance int  // 1 + its MIG number, or 0 for a whole card
	Off      bool // not in the pool
	Freed    Time // when a job last left it
	Drain    *Drain
	Legacy   *Process // the older scheduler's claim
	Reading

	unknown wire.Unknown
}

// Reading is what the driver last said of a GPU.
type Reading struct {
	Sampled     Time          // when that probe began
	Slow        time.Duration // how long a sample takes, if the driver is so slow that none would be fresh
	Model       string
	Fault       string
	Starting    bool // the fault is one that every boot has for a while, so jobs wait for its end
	Exclusive   bool
	TotalMiB    int64 // 0 if not known, and then so are the next two
	UsableMiB   int64
	UsedMiB     int64
	Utilization int64
	EnergyMJ    int64
	Links       []int64 // by the other card's index; higher is better connected
	Outside     bool    // something uses it that no job explains
	OutsideMiB  int64
	StrayMiB    int64 // used by no listed process, and by no job
	Memory      int   // a card's MIG instances that have the same number share one memory
	Processes   []*Process
}

// Fields implements wire.Object.
func (g *GPU) Fields(c *wire.Codec) *wire.Unknown {
	wire.String(c, "uuid", &g.UUID)
	wire.Int(c, "index", &g.Index)
	wire.Int(c, "instance", &g.Instance)
	wire.Bool(c, "off", &g.Off)
	wire.Int(c, "freed", &g.Freed)
	wire.Nested(c, "drain", &g.Drain)
	wire.Nested(c, "legacy", &g.Legacy)
	wire.Int(c, "sampled", &g.Sampled)
	wire.Int(c, "slow", &g.Slow)
	wire.String(c, "model", &g.Model)
	wire.String(c, "fault", &g.Fault)
	wire.Bool(c, "starting", &g.Starting)
	wire.Bool(c, "exclusive", &g.Exclusive)
	wire.Int(c, "total_mib", &g.TotalMiB)
	wire.Int(c, "usable_mib", &g.UsableMiB)
	wire.Int(c, "used_mib", &g.UsedMiB)
	wire.Int(c, "utilization", &g.Utilization)
	wire.Int(c, "energy_mj", &g.EnergyMJ)
	wire.Ints(c, "links", &g.Links)
	wire.Bool(c, "outside", &g.Outside)
	wire.Int(c, "outside_mib", &g.OutsideMiB)
	wire.Int(c, "stray_mib", &g.StrayMiB)
	wire.Int(c, "memory", &g.Memory)
	wire.Objects(c, "processes", &g.Processes)
	return &g.unknown
}

// Key is what claims call the GPU: its UUID, or its index if it has none.
func (g *GPU) Key() string {
	if g.UUID != "" {
		return g.UUID
	}
	return g.Name()
}

// Name is what people call the GPU: "0", or "0:1" for a MIG instance.
func (g *GPU) Name() string {
	if g.MIG() {
		return strconv.Itoa(g.Index) + ":" + strconv.Itoa(g.Instance-1)
	}
	return strconv.Itoa(g.Index)
}

// Is reports whether a name from a GPU list, or the start of a UUID, means this
// GPU. A card's index stands for all its MIG instances.
func (g *GPU) Is(name string) bool {
	if name == g.Name() || name == strconv.Itoa(g.Index) {
		return true
	}
	return len(name) > len("GPU-") && len(name) <= len(g.UUID) && strings.EqualFold(g.UUID[:len(name)], name)
}

// MIG reports whether this is a MIG instance.
func (g *GPU) MIG() bool { return g.Instance > 0 }

// Fresh reports whether the driver has shown the GPU since its last job ended,
// and lately. One that the driver does not know needs no sample.
func (g *GPU) Fresh(now Time) bool {
	return g.Sampled == 0 || g.Sampled >= g.Freed && now.Sub(g.Sampled) <= 2*time.Second+g.Slow
}

// UsedBy is the memory that a job's processes have on the GPU.
func (g *GPU) UsedBy(key Key) (mib int64) {
	for _, p := range g.Processes {
		if p.Job == key {
			mib += max(p.MiB, 0)
		}
	}
	return mib
}

// Outsiders lists the processes on the GPU that belong to no job that claims it.
func (g *GPU) Outsiders() []*Process {
	return slices.DeleteFunc(slices.Clone(g.Processes), func(p *Process) bool { return p.Claimed })
}

// Allows reports whether the job could ever be given the GPU, by name and model.
func (n *Need) Allows(g *GPU) bool {
	if g.MIG() && n.Num > 1 {
		return false // a process can use only one instance
	}
	if len(n.Only)+len(n.Exclude)+len(n.Force) > 0 {
		key := g.Key()
		unseen := len(n.Only) > 0 && !slices.Contains(n.Only, key)
		othersForced := len(n.Force) >= n.Num && !slices.Contains(n.Force, key)
		if unseen || othersForced || slices.Contains(n.Exclude, key) {
			return false
		}
	}
	return n.Model == "" || strings.Contains(strings.ToLower(g.Model), strings.ToLower(n.Model))
}

// PromisedMiB is the job's share of the GPU, or 0 if that cannot be told.
func (n *Need) PromisedMiB(g *GPU) int64 {
	if n.Fraction > 0 {
		return g.UsableMiB * n.Fraction / WholeCard
	}
	return n.MemoryMiB
}

// GPU finds a GPU by its key, or returns nil.
func (s *State) GPU(key string) *GPU {
	for _, g := range s.GPUs {
		if g.Key() == key {
			return g
		}
	}
	return nil
}

// Claimed lists the job's GPUs, in its order.
func (s *State) Claimed(j *Job) []*GPU {
	gpus := make([]*GPU, 0, len(j.GPUs))
	for _, key := range j.GPUs {
		if g := s.GPU(key); g != nil {
			gpus = append(gpus, g)
		}
	}
	return gpus
}

// Claimants lists the jobs that hold the GPU or are offered it.
func (s *State) Claimants(g *GPU) []*Job {
	var jobs []*Job
	key := g.Key()
	for _, j := range s.Jobs {
		if slices.Contains(j.GPUs, key) {
			jobs = append(jobs, j)
		}
	}
	return jobs
}

// Pool lists the GPUs that may be handed out.
func (s *State) Pool() []*GPU {
	return slices.DeleteFunc(slices.Clone(s.GPUs), func(g *GPU) bool { return g.Off })
}

// Names lists what people call these GPUs.
func Names(gpus []*GPU) []string {
	names := make([]string, len(gpus))
	for i, g := range gpus {
		names[i] = g.Name()
	}
	return names
}

// Drain keeps new jobs off a GPU.
type Drain struct {
	UID     int
	User    string
	Reason  string
	Vacate  bool // its jobs were asked to give way
	unknown wire.Unknown
}

// Fields implements wire.Object.
func (d *Drain) Fields(c *wire.Codec) *wire.Unknown {
	wire.Int(c, "uid", &d.UID)
	wire.String(c, "user", &d.User)
	wire.String(c, "reason", &d.Reason)
	wire.Bool(c, "vacate", &d.Vacate)
	return &d.unknown
}

// Words says who has drained the GPU, and why.
func (d *Drain) Words() string {
	if d.Reason == "" {
		return "drained by " + d.User
	}
	return "drained by " + d.User + " (" + d.Reason + ")"
}

// Process is a user of a GPU. With no PID, it is memory that is put down to a job.
type Process struct {
	PID     int
	UID     int // or Unknown
	User    string
	Name    string
	MiB     int64 // or Unknown
	Started int64 // Unix milliseconds
	Job     Key   // the job that it belongs to, if any
	Claimed bool  // that job was given this GPU
	unknown wire.Unknown
}

// Fields implements wire.Object.
func (p *Process) Fields(c *wire.Codec) *wire.Unknown {
	wire.Int(c, "pid", &p.PID)
	wire.Int(c, "uid", &p.UID)
	wire.String(c, "user", &p.User)
	wire.String(c, "name", &p.Name)
	wire.Int(c, "mib", &p.MiB)
	wire.Int(c, "started", &p.Started)
	wire.String(c, "job", &p.Job)
	wire.Bool(c, "claimed", &p.Claimed)
	return &p.unknown
}
