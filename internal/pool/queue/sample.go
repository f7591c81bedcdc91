package queue

import (
	"slices"
	"time"

	"gpurun/internal/data/state"
	"gpurun/internal/gpu"
	"gpurun/internal/user/config"
)

// A sample is one answer of the driver, ready to go into the state.
type sample struct {
	view      string
	began     state.Time
	slow      time.Duration
	cards     []gpu.Card
	processes map[int]suspect
	policy    config.Policy
	err       error
}

func (sm *sample) mergeInto(s *state.State) {
	if sm.err != nil {
		sm.mergeFailure(s)
		return
	}
	// The numbers that people see are those of the widest view.
	sees := func(g *state.GPU) bool {
		return g.UUID == "" || slices.ContainsFunc(sm.cards, func(c gpu.Card) bool { return c.UUID == g.UUID })
	}
	if !slices.ContainsFunc(s.GPUs, func(g *state.GPU) bool { return !sees(g) }) {
		s.View = sm.view
	}
	leads := s.View == sm.view
	if leads {
		s.DriverError = ""
	}
	before := map[*state.GPU]state.Reading{}
	for _, card := range sm.cards {
		g := rowFor(s, card, leads)
		if g == nil {
			continue
		}
		before[g] = g.Reading
		if g.Sampled <= sm.began {
			g.Reading = sm.read(s, g, card)
			chargeStrangers(s, g, before[g])
		}
		if !leads || card.Links == nil {
			g.Links = before[g].Links // ours go by other numbers, or were not read
		}
	}
	s.GPUs = slices.DeleteFunc(s.GPUs, func(g *state.GPU) bool {
		if _, listed := before[g]; listed || !leads || g.Sampled == 0 {
			return false
		}
		g.Fault, g.Starting, g.Sampled = "the driver no longer lists it", false, sm.began
		return len(s.Claimants(g)) == 0 && g.Drain == nil
	})
	for _, j := range s.Jobs {
		account(s, j, before)
	}
}

// mergeFailure makes the GPUs unknown, which is never free.
func (sm *sample) mergeFailure(s *state.State) {
	if len(s.GPUs) == 0 {
		s.View = sm.view // nobody has seen more
	}
	if s.View != sm.view {
		return
	}
	s.DriverError = sm.err.Error()
	for _, g := range s.GPUs {
		if g.Sampled != 0 && g.Sampled <= sm.began {
			g.Fault, g.Sampled, g.Utilization = s.DriverError, Now(), state.Unknown
		}
	}
}

// rowFor finds or makes the card's row.
func rowFor(s *state.State, card gpu.Card, leads bool) *state.GPU {
	var g *state.GPU
	if card.UUID != "" {
		g = s.GPU(card.UUID)
	}
	if g == nil && leads {
		// A declared GPU gets its UUID, and a lost one may no longer tell it.
		if i := slices.IndexFunc(s.GPUs, func(g *state.GPU) bool {
			return g.Index == card.Index && (card.UUID == "" && !g.MIG() || g.UUID == "")
		}); i >= 0 {
			g = s.GPUs[i]
		}
	}
	switch {
	case g == nil && card.UUID == "" && !leads:
		return nil
	case g == nil:
		g = &state.GPU{UUID: card.UUID}
		s.GPUs = append(s.GPUs, g)
	case g.UUID == "" && card.UUID != "":
		rename(s, g.Key(), card.UUID)
		g.UUID = card.UUID
	case !leads:
		return g
	}
	g.Index, g.Instance = card.Index, card.MIG+1
	return g
}

func rename(s *state.State, from, to string) {
	for _, j := range s.Jobs {
		for _, keys := range [][]string{j.GPUs, j.Force, j.Prefer, j.Exclude, j.Only, j.FailedOn, j.SetAside} {
			if i := slices.Index(keys, from); i >= 0 {
				keys[i] = to
			}
		}
	}
}
