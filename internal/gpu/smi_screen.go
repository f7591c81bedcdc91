package gpu

import (
	"slices"
	"strings"
)

// screen is what plain nvidia-smi shows and no one query tells: every kind of
// process, and the memory of each MIG instance. Its layout is not promised, but
// the memory of a process that cannot be read here still counts as use.
type screen struct {
	complete  bool // it has the table of processes
	migCards  []int
	broken    []int // they show ERR! for their temperature or performance state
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
			section, s.complete = "processes", true
		case section == "cards" && first != Unknown:
			card = first
		case section == "cards" && len(f) > 2 && slices.Contains(f[1:3], "ERR!"):
			s.broken = append(s.broken, int(card))
		case section == "cards" && f[len(f)-1] == "Enabled": // the MIG mode ends a card's third line
			s.migCards = append(s.migCards, int(card))
		case first == Unknown || len(f) < 4:
		case section == "instances" && len(f) >= 6: // GPU, GI, CI, number, used, total
			s.instances = append(s.instances, shownInstance{
				place{first, number(f[1]), number(f[2])}, int(number(f[3])), number(f[4]), number(f[5]),
			})
			s.migCards = append(s.migCards, int(first))
		case section == "processes": // GPU, GI, CI, pid, type, name, memory
			if number(f[2]) == Unknown && f[2] != "N/A" {
				f = slices.Insert(f, 1, "N/A", "N/A") // before driver 450
			}
			if len(f) >= 6 {
				p := Process{PID: int(max(number(f[3]), 0)), MiB: number(f[len(f)-1]), name: f[5]}
				p.Graphics, p.draws = f[4] == "G", strings.Contains(f[4], "G")
				s.processes = append(s.processes, shownProcess{place{first, number(f[1]), number(f[2])}, p})
			}
		}
	}
	return s
}

func (s screen) places() (places []place) {
	for _, in := range s.instances {
		places = append(places, in.place)
	}
	return places
}

func (s screen) addTo(cards []Card) {
	places := s.places()
	for i := range cards {
		card := &cards[i]
		if slices.Contains(s.broken, card.Index) {
			card.fail(faultReset)
		}
		here := place{int64(card.Index), Unknown, Unknown}
		for _, in := range s.instances {
			if in.place[0] == here[0] && in.number == card.MIG {
				here, card.Memory = in.place, int(1+in.place[1])
				card.TotalMiB, card.UsableMiB, card.UsedMiB = in.totalMiB, in.totalMiB, in.usedMiB
			}
		}
		// A process that is in no known instance may be in any.
		for _, p := range s.processes {
			if p.place == here || p.place[0] == here[0] && !slices.Contains(places, p.place) {
				card.addProcess(p.Process)
			}
		}
	}
}
