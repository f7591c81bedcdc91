package gpu

import (
	"fmt"

	"gpurun/internal/sys/proc"
)

// String leaves out what the probe keeps to itself.
func (p Process) String() string { return fmt.Sprintf("{%d %d %v}", p.PID, p.MiB, p.Graphics) }

// SampleSMI reads nvidia-smi, whichever way the package was built.
func SampleSMI() (Sample, error) { return new(smiDriver).sample(true) }

// PID is that of the probe's child.
func (p *Probe) PID() int { return p.Process().PID }

// Process is the probe's child.
func (p *Probe) Process() proc.Process { return p.child.Load().process }
