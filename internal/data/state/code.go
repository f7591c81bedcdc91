package state

import "gpurun/internal/sys/wire"

// Code says which code a task has started on. What is not known is left unset.
type Code struct {
	Commit  string
	Dirty   *bool    // the code differed from the commit
	Changed []string // files, between the job's submission and its start
}

// Add is for the Fields of what holds it.
func (c *Code) Add(codec *wire.Codec) {
	wire.String(codec, "commit", &c.Commit)
	wire.OptionalBool(codec, "dirty", &c.Dirty)
	wire.Strings(codec, "changed", &c.Changed)
}
