package gpu

import "fmt"

// String leaves out what the probe keeps to itself.
func (p Process) String() string { return fmt.Sprintf("{%d %d %v}", p.PID, p.MiB, p.Graphics) }

// SampleSMI reads nvidia-smi, whichever way the package was built.
func SampleSMI() (Sample, error) { return new(smiDriver).sample(true) }

// PID is that of the probe's child.
func (p *Probe) PID() int { return p.child.Load().process.PID }
