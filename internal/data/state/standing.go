package state

import (
	"slices"

	"gpurun/internal/sys/wire"
)

// Standing is the calendar's copy of what no process could put back if the state were lost.
type Standing struct {
	Drains  []*DrainedGPU
	Awaited []*DrainedGPU // drains whose GPUs the state does not list yet

	Reservations []*Job
	Boot         string // with which they end

	unknown wire.Unknown
}

// Fields implements wire.Object.
func (s *Standing) Fields(c *wire.Codec) *wire.Unknown {
	wire.Objects(c, "drains", &s.Drains)
	wire.Objects(c, "awaited", &s.Awaited)
	wire.Objects(c, "reservations", &s.Reservations)
	wire.String(c, "boot", &s.Boot)
	return &s.unknown
}

// DrainedGPU is a drain apart from its GPU's row.
type DrainedGPU struct {
	Key, Name string // of the GPU
	Drain     *Drain
	unknown   wire.Unknown
}

// Fields implements wire.Object.
func (d *DrainedGPU) Fields(c *wire.Codec) *wire.Unknown {
	wire.String(c, "gpu", &d.Key)
	wire.String(c, "name", &d.Name)
	wire.Nested(c, "drain", &d.Drain)
	return &d.unknown
}

// Find looks for the GPU by its UUID, since a reboot may number the cards anew. If either
// has none, because the driver has not been asked, it goes by the number.
func (d *DrainedGPU) Find(s *State) *GPU {
	if g := s.GPU(d.Key); g != nil {
		return g
	}
	hasUUID := d.Key != d.Name
	i := slices.IndexFunc(s.GPUs, func(g *GPU) bool { return g.Name() == d.Name && (!hasUUID || g.UUID == "") })
	if i < 0 {
		return nil
	}
	return s.GPUs[i]
}

// StandingNow is the calendar's Standing, brought up to date with the GPUs and the jobs.
func (s *State) StandingNow() *Standing {
	now := new(Standing)
	if s.Calendar.Standing != nil {
		*now = *s.Calendar.Standing
	}
	now.Drains, now.Reservations, now.Boot = nil, nil, ""
	for _, g := range s.GPUs {
		if g.Drain != nil {
			now.Drains = append(now.Drains, &DrainedGPU{Key: g.Key(), Name: g.Name(), Drain: g.Drain})
		}
	}
	for _, j := range s.Jobs {
		if j.Phase == Reserved {
			reservation := *j
			reservation.Usage = nil // which changes with every sample
			now.Reservations, now.Boot = append(now.Reservations, &reservation), s.Boot
		}
	}
	return now
}
