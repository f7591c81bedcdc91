package gpu

import (
	"slices"
	"strconv"
	"strings"
)

// maxCards keeps a garbled index from costing memory.
const maxCards = 256

// number reads "12" or "12MiB". Anything else, such as "[N/A]", is Unknown.
func number(field string) int64 {
	n, err := strconv.ParseInt(strings.TrimSpace(strings.TrimSuffix(strings.TrimSpace(field), "MiB")), 10, 32)
	if err != nil || n < 0 {
		return Unknown
	}
	return n
}

// parseCards reads the answer to the query. Each card's position is its
// Index: one that nvidia-smi skipped or complained of gets a faulty row.
func parseCards(text string) Sample {
	const columns = 10 // up to the name
	var sample Sample
	place := func(card Card) {
		for len(sample.Cards) <= card.Index {
			skipped := unknownCard(len(sample.Cards))
			skipped.Fault = "nvidia-smi cannot read it"
			sample.Cards = append(sample.Cards, skipped)
		}
		sample.Cards[card.Index] = card
	}
	for line := range strings.Lines(text) {
		// "Unable to determine the device handle for GPU1: 0000:3B:00.0: Unknown Error"
		if _, rest, ok := strings.Cut(line, "device handle for GPU"); ok {
			label, _, _ := strings.Cut(rest, ":")
			if index := number(label); index != Unknown && index < maxCards && label[0] != ' ' {
				card := unknownCard(int(index))
				card.fail(faultIn(rest))
				card.fail("nvidia-smi cannot read it")
				place(card)
			}
			continue
		}
		health, f := cutHealth(strings.Split(strings.TrimSpace(line), ", "))
		index := number(f[0])
		if len(f) < columns || index == Unknown || index >= maxCards {
			continue
		}
		card := unknownCard(int(index))
		afterName := max(columns, len(f)-2) // a name may hold a comma
		card.heedColumns(health)
		card.fail(faultIn(f[1] + f[4]))
		if faultIn(f[6]+strings.Join(f[afterName:], "")) == faultReset {
			card.fail(faultReset)
		}
		card.Windows = f[len(f)-1] == "WDDM"
		if strings.HasPrefix(f[1], "GPU-") {
			card.UUID, card.Name, sample.Driver = f[1], strings.Join(f[9:afterName], ", "), f[2]
		} else {
			card.fail("nvidia-smi cannot read it")
		}
		card.TotalMiB, card.UsedMiB, card.Utilization = number(f[3]), number(f[4]), number(f[6])
		card.UsableMiB = card.TotalMiB
		if free := number(f[5]); free != Unknown && card.UsedMiB != Unknown {
			card.UsableMiB = min(card.TotalMiB, card.UsedMiB+free)
		}
		card.Exclusive = strings.HasPrefix(f[7], "Exclusive")
		card.Persistent = f[8] == "Enabled"
		if f[7] == "Prohibited" {
			card.fail(faultProhibited)
		}
		place(card)
	}
	return sample
}

// cutHealth takes off the columns that stand before the index: the fabric's state and status,
// and the recovery action. Those that were not asked for are "".
func cutHealth(columns []string) (health [3]string, rest []string) {
	index := slices.IndexFunc(columns, func(column string) bool { return number(column) != Unknown })
	if index < 0 || index > len(health) {
		return health, columns
	}
	for i, column := range columns[:index] {
		health[i] = strings.ToLower(strings.Trim(column, "[] "))
	}
	return health, columns[index:]
}

func (c *Card) heedColumns(health [3]string) {
	state, status, action := health[0], health[1], health[2]
	if strings.Contains(action, "reset") { // also "GPU Reset" and "Drain and Reset"
		c.heedRecovery(recoveryReset)
	} else if strings.Contains(action, "reboot") {
		c.heedRecovery(recoveryReboot)
	}
	states := map[string]int{"not started": fabricNotStarted, "in progress": fabricInProgress, "completed": fabricCompleted}
	c.heedFabric(states[state], !slices.Contains([]string{"success", "n/a", "not supported"}, status))
}

// faultIn finds the complaint, if any, that stands in place of a value.
func faultIn(text string) string {
	text = strings.ToLower(text)
	switch {
	case strings.Contains(text, "lost"):
		return faultLost
	case strings.Contains(text, "reset"):
		return faultReset
	case strings.Contains(text, "permission"):
		return faultPermission
	case strings.Contains(text, "error"):
		return "nvidia-smi reports an error"
	}
	return ""
}

// addLinks reads the matrix of "nvidia-smi topo -m", whose rows are like
// "GPU1 NV4 X SYS 0-15".
func addLinks(cards []Card, text string) {
	for i := range cards {
		cards[i].Links = make([]int64, len(cards))
	}
	for line := range strings.Lines(text) {
		f := strings.Fields(line)
		if len(f) <= len(cards) || !strings.HasPrefix(line, "GPU") {
			continue
		}
		// If the card's own mark is out of place, a column is missing.
		row := int(number(strings.TrimPrefix(f[0], "GPU")))
		if row == Unknown || row >= len(cards) || f[1+row] != "X" {
			continue
		}
		for peer := range cards {
			cards[row].Links[peer] = linkNamed(f[1+peer])
		}
	}
}

func linkNamed(name string) int64 {
	if strings.HasPrefix(name, "NV") {
		return linkNVLink
	}
	return map[string]int64{
		"SYS": linkSystem, "SOC": linkSystem, "NODE": linkNode, "PHB": linkBridge, "PXB": linkSwitches, "PIX": linkSwitch,
	}[name]
}

// splitMIG replaces each card in MIG mode with its instances, from "nvidia-smi -L":
//
//	GPU 0: NVIDIA A100 (UUID: GPU-5d5b)
//	  MIG 1g.5gb      Device  0: (UUID: MIG-c6d4)
func splitMIG(cards []Card, migCards []int, list string) []Card {
	var rows []Card
	for _, card := range cards {
		if !slices.Contains(migCards, card.Index) {
			rows = append(rows, card)
			continue
		}
		// Only root may read the memory of such a card as a whole.
		if card.Fault == faultPermission && card.UUID != "" {
			card.Fault = ""
		}
		instances := listedInstances(card, list)
		if len(instances) == 0 {
			card.fail(faultNoInstances)
			instances = []Card{card}
		}
		rows = append(rows, instances...)
	}
	return rows
}

func listedInstances(card Card, list string) []Card {
	var rows []Card
	under := false
	for line := range strings.Lines(list) {
		switch f := strings.Fields(line); {
		case len(f) > 1 && f[0] == "GPU":
			under = f[1] == strconv.Itoa(card.Index)+":"
		case under && len(f) == 6 && f[0] == "MIG" && strings.HasPrefix(f[5], "MIG-"):
			if n := number(strings.TrimSuffix(f[3], ":")); n != Unknown {
				row := card.instance(int(n))
				row.UUID, row.Name = strings.TrimSuffix(f[5], ")"), card.Name+" MIG "+f[1]
				rows = append(rows, row)
			}
		}
	}
	return rows
}
