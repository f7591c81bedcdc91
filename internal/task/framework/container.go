package framework

import (
	"cmp"
	"strings"

	"gpurun/internal/sys/shell"
	"gpurun/internal/task/container"
)

// UsesEngine reports whether the command may start a container with Docker or its like.
func (c *Command) UsesEngine() bool {
	return !c.spec.OldRules && (container.Mentioned(c.args) || container.Mentioned(c.programs))
}

// noteEngine is for each call of a program that renumbers the GPUs. sudo and a full path both get past a shim.
func (c *Command) noteEngine(s scope, words []shell.Text, sudo bool) {
	args := shell.Values(words)
	if !container.Creates(args) || container.Creates(c.args) {
		return
	}
	if sudo || strings.Contains(args[0], "/") {
		c.hiddenEngine = cmp.Or(s.fixed, "the command")
	}
}

func (f *fitting) fitContainers() {
	if f.spec.Slurm { // whose numbers for the GPUs need not be the engine's
		return
	}
	f.Args, f.Notice = container.Narrow(f.Args, f.devices, f.dockerIsPodman)
	if f.hiddenEngine != "" {
		f.warn("%s starts a container through sudo or by a full path, so that may reach other jobs' GPUs, "+
			"and is not stopped with the job; call the engine by its name alone, or make it the job's whole command",
			f.hiddenEngine)
	}
	if f.runs("docker-compose podman-compose") {
		f.warn("%s", container.ComposeWarning)
	}
	// With --cleanenv or --containall, only variables with these prefixes get in.
	_, chosen := f.assigned.Lookup(devicesVariable) // the command divides its GPUs itself
	chosen = chosen || f.userSets("APPTAINERENV_"+devicesVariable, "SINGULARITYENV_"+devicesVariable)
	if f.runs("apptainer singularity") && !chosen {
		for _, prefix := range []string{"APPTAINERENV_", "SINGULARITYENV_"} {
			f.set(prefix+devicesVariable, strings.Join(f.devices, ","))
			f.set(prefix+"CUDA_DEVICE_ORDER", "PCI_BUS_ID")
		}
	}
}
