package state

import "gpurun/internal/sys/wire"

// Code says which code a task has started on. What is not known is left unset.
type Code struct {
	Commit  string
	Dirty   *bool    // the code differed from the commit
	Edits   string   // a checksum of that difference, which tells one state of the code from another
	Changed []string // files, between the job's submission and its start
}

// CodeFields is for the Fields of what holds it.
func (c *Code) CodeFields(codec *wire.Codec) {
	wire.String(codec, "commit", &c.Commit)
	wire.OptionalBool(codec, "dirty", &c.Dirty)
	wire.String(codec, "edits", &c.Edits)
	wire.Strings(codec, "changed", &c.Changed)
}
