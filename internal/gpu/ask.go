package gpu

import (
	"slices"
	"time"
)

// Cards asks the driver once, with this process's own eyes. Without an answer there are none.
func Cards(timeout time.Duration) []Card {
	var probe Probe
	defer probe.Close()
	sample, _ := probe.Sample(timeout)
	return sample.Cards
}

// Named is Cards for only these.
func Named(uuids []string, timeout time.Duration) []Card {
	if len(uuids) == 0 {
		return nil
	}
	return slices.DeleteFunc(Cards(timeout), func(card Card) bool { return !slices.Contains(uuids, card.UUID) })
}

// Has reports whether any of the processes is on the card.
func (c Card) Has(pids []int) bool {
	return slices.ContainsFunc(c.Processes, func(p Process) bool { return slices.Contains(pids, p.PID) })
}

// UseOf picks those of the processes that are on one of the cards, and tells whether they
// compute there. A card that others are on too tells nothing of that, since its load may be theirs.
func UseOf(cards []Card, pids []int) (present []int, computing bool) {
	for _, card := range cards {
		own := 0
		for _, p := range card.Processes {
			if slices.Contains(pids, p.PID) {
				present = append(present, p.PID)
				own++
			}
		}
		computing = computing || own > 0 && own == len(card.Processes) && card.Utilization > 0
	}
	return present, computing
}
