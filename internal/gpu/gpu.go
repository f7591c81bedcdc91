// Package gpu asks the NVIDIA driver what its cards are doing.
//
// NVML can hang or kill its caller, so only a child process ever loads it: this
// same program, started under the name "gpurun-probe". The child's stdin is a
// socket. For each byte that the parent sends, the child answers with one line
// of JSON, and it exits when the socket closes. After any failure the parent
// kills the child, and the next sample starts a fresh one.
//
// A build without cgo runs nvidia-smi from that child instead.
package gpu

import "errors"

// Unknown stands for a number that the driver did not give.
const Unknown = -1

// MPSServer is the program that holds a card for the clients of MPS, and outlives them.
const MPSServer = "nvidia-cuda-mps-server"

// ErrNoDriver means that this machine has no GPUs to speak of: the library is
// missing, no driver is loaded, or it counts no cards. Any other error means
// that there may be GPUs, in a state that nobody knows.
var ErrNoDriver = errors.New("no NVIDIA driver")

// Sample is what the driver showed at one moment.
type Sample struct {
	Driver string // its version
	Cards  []Card
}

// Card is a whole GPU or one MIG instance. A card in MIG mode appears only as
// its instances, or as one faulty row if it has none.
type Card struct {
	Index      int // as nvidia-smi counts; an instance has its card's
	MIG        int // the instance's number, or -1 for a whole card
	UUID, Name string

	// Fault says why no job may go here. With a fault, UUID may be empty.
	Fault string

	// Each of these may be Unknown.
	TotalMiB    int64 // as nvidia-smi shows
	UsableMiB   int64 // the total less the driver's reservation
	UsedMiB     int64 // allocations; drivers before 510 add their reservation
	Utilization int64 // percent
	EnergyMJ    int64 // millijoules since the driver was loaded

	Exclusive  bool // the compute mode allows one process only
	Persistent bool // persistence mode is on
	Windows    bool // under WSL2, where UsedMiB includes Windows' desktop, which no list shows

	// Memory is 1 plus a MIG instance's GPU instance. A card's instances that
	// have the same number share one memory, and each shows the whole of it.
	Memory int

	// Links rates the path to each card, by Index; higher is closer. 0 is
	// unknown or the card itself, 1 across the system, 2 one NUMA node, 3 one
	// host bridge, 4 several switches, 5 one switch, 6 one board, 10 NVLink.
	// It is read once per probe process, and may be nil with Probe.KnowsLinks.
	Links []int64

	Processes []Process
}

// Process is one user of a card. Its PID may belong to another pid namespace,
// or be nonsense, so it must never be signalled.
type Process struct {
	PID      int
	MiB      int64 // or Unknown
	Graphics bool  // it only draws, or is part of the desktop

	draws bool   // it is in the graphics list, perhaps among others
	name  string // as nvidia-smi shows it
}

const wholeCard = -1

const (
	linkSystem = iota + 1
	linkNode
	linkBridge
	linkSwitches
	linkSwitch
	linkBoard
	linkNVLink = 10
)

const (
	faultLost        = "the driver has lost it"
	faultReset       = "it needs a reset"
	faultPermission  = "no permission to use it"
	faultProhibited  = "its compute mode is prohibited"
	faultNoInstances = "MIG is on, with no instances"
)

const mismatchAdvice = "the NVIDIA library and the loaded driver are different versions; a reboot finishes the upgrade"

func unknownCard(index int) Card {
	return Card{
		Index: index, MIG: wholeCard,
		TotalMiB: Unknown, UsableMiB: Unknown, UsedMiB: Unknown, Utilization: Unknown, EnergyMJ: Unknown,
	}
}

// instance starts the row of one of c's MIG instances. Utilization and energy
// stay unknown: the driver has them only for the card as a whole.
func (c *Card) instance(number int) Card {
	row := unknownCard(c.Index)
	row.MIG, row.Name, row.Fault = number, c.Name, c.Fault
	row.Exclusive, row.Persistent, row.Links = c.Exclusive, c.Persistent, c.Links
	return row
}

// fail keeps the first fault, which is the cause of any later ones.
func (c *Card) fail(fault string) {
	if c.Fault == "" {
		c.Fault = fault
	}
}

// addProcess merges p with an earlier entry for its pid. The driver's lists
// overlap, and each gives the process's whole memory.
func (c *Card) addProcess(p Process) {
	for i := range c.Processes {
		if known := &c.Processes[i]; known.PID == p.PID {
			known.MiB = max(known.MiB, p.MiB)
			known.Graphics = known.Graphics && p.Graphics
			known.draws = known.draws || p.draws
			return
		}
	}
	c.Processes = append(c.Processes, p)
}
