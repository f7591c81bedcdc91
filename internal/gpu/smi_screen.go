package gpu

import (
	"slices"
	"strings"
)

// screen is what plain nvidia-smi shows and no query tells: graphics processes,
// and the memory and processes of each MIG instance. Its layout is not promised,
// so what cannot be read here leaves the cards looking busier, not freer.
type screen struct {
	migCards  []int
	instances []shownInstance
	processes []shownProcess
}

// place is a card's index with, under MIG, a GPU and a compute instance id.
type place [3]int64

type shownInstance struct {
	place
	number            int
	usedMiB, totalMiB int64
}

type shownProcess struct {
	place
	Process
}

func parseScreen(text string) screen {
	var s screen
	section, card := "cards", int64(Unknown)
	for line := range strings.Lines(text) {
		f := strings.Fields(strings.NewReplacer("|", " ", "MiB /", "MiB ", "MiB/", "MiB ").Replace(line))
		if !strings.HasPrefix(line, "|") || len(f) == 0 {
			continue
		}
		switch first := number(f[0]); {
		case f[0] == "MIG" && len(f) > 1 && f[1] == "devices:":
			section = "instances"
		case f[0] == "Processes:":
			section = "processes"
		case section == "cards" && first != Unknown:
			card = first
		case section == "cards" && f[len(f)-1] == "Enabled": // the MIG mode ends a card's third line
			s.migCards = append(s.migCards, int(card))
		case first == Unknown || len(f) < 6:
		case section == "instances": // GPU, GI, CI, number, used, total
			s.instances = append(s.instances, shownInstance{placeOf(f), int(number(f[3])), number(f[4]), number(f[5])})
			s.migCards = append(s.migCards, int(first))
		case section == "processes" && number(f[3]) != Unknown: // GPU, GI, CI, pid, type, name, memory
			p := Process{PID: int(number(f[3])), MiB: number(f[len(f)-1]), Graphics: f[4] == "G"}
			s.processes = append(s.processes, shownProcess{placeOf(f), p})
		}
	}
	return s
}

func placeOf(f []string) place { return place{number(f[0]), number(f[1]), number(f[2])} }

func (s screen) addTo(cards []Card) {
	for i := range cards {
		card := &cards[i]
		here := place{int64(card.Index), Unknown, Unknown}
		if card.MIG != wholeCard {
			at := slices.IndexFunc(s.instances, func(in shownInstance) bool { return in.place[0] == here[0] && in.number == card.MIG })
			if at < 0 {
				continue
			}
			in := s.instances[at]
			here, card.TotalMiB, card.UsableMiB, card.UsedMiB = in.place, in.totalMiB, in.totalMiB, in.usedMiB
			card.Processes = slices.DeleteFunc(card.Processes, func(p Process) bool { return s.locates(p.PID) })
		}
		for _, p := range s.processes {
			if p.place == here {
				card.addProcess(p.Process)
			}
		}
	}
}

// locates reports whether the screen puts pid in a particular instance.
func (s screen) locates(pid int) bool {
	return slices.ContainsFunc(s.processes, func(p shownProcess) bool {
		return p.PID == pid && slices.ContainsFunc(s.instances, func(in shownInstance) bool { return in.place == p.place })
	})
}
