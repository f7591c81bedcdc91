package status

import (
	"bytes"
	"cmp"

	"gpurun/internal/text/display"
)

// MarshalJSON writes nil lists as [], and a zero Version as [Version].
func (r Report) MarshalJSON() ([]byte, error) {
	type fields Report
	r.Version = cmp.Or(r.Version, Version)
	r.GPUs, r.Jobs, r.Warnings, r.Pausable = list(r.GPUs), list(r.Jobs), list(r.Warnings), list(r.Pausable)
	r.Drains = list(r.Drains)
	return marshal(fields(r))
}

// MarshalJSON writes nil lists as [].
func (g GPU) MarshalJSON() ([]byte, error) {
	type fields GPU
	g.Jobs, g.Processes = list(g.Jobs), list(g.Processes)
	return marshal(fields(g))
}

// MarshalJSON writes nil lists as []. A struct that embeds Job inherits this
// method, and so needs its own to write its other fields.
func (j Job) MarshalJSON() ([]byte, error) {
	type fields Job
	j.Command, j.GPUs, j.Devices, j.Flags = list(j.Command), list(j.GPUs), list(j.Devices), list(j.Flags)
	j.ExpectedDevices, j.Changed = list(j.ExpectedDevices), list(j.Changed)
	return marshal(fields(j))
}

// MarshalJSON writes empty fields as null.
func (s Slurm) MarshalJSON() ([]byte, error) {
	return marshal(map[string]*string{"id": display.NullIfZero(s.ID), "node": display.NullIfZero(s.Node)})
}

func list[T any](items []T) []T {
	if items == nil {
		return []T{}
	}
	return items
}

// marshal leaves it to the caller's encoder whether && becomes \u0026\u0026.
func marshal(fields any) ([]byte, error) {
	line, err := display.JSON(fields)
	return bytes.TrimSpace(line), err
}
