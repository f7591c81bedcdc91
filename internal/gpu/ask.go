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

// UseOf tells whether any of the processes is on one of the cards, and whether that card is computing.
func UseOf(cards []Card, pids []int) (present, computing bool) {
	for _, card := range cards {
		if card.Has(pids) {
			present, computing = true, computing || card.Utilization > 0
		}
	}
	return present, computing
}
