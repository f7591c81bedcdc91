package gpu

// SampleSMI reads nvidia-smi, whichever way the package was built.
func SampleSMI() (Sample, error) { return new(smiDriver).sample() }

// PID is that of the probe's child.
func (p *Probe) PID() int { return p.child.process.Pid }
