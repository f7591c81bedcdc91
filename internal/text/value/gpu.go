// Package value reads what people type: GPU lists, durations, sizes, signals,
// jobs, and text files however an editor saved them.
//
// An error names the value and the way out. The caller adds the flag or key.
package value

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
)

// maxGPUs bounds indices and lists, so that a typo such as 0-99999999 costs nothing.
const maxGPUs = 4096

// GPU names a card or a MIG instance, by index or by the start of its UUID.
type GPU struct {
	Index int    // -1 if UUID is set
	MIG   int    // -1 if none
	UUID  string // a prefix, GPU-… or MIG-…
}

// String gives the form that GPUs reads.
func (g GPU) String() string {
	switch {
	case g.UUID != "":
		return g.UUID
	case g.MIG >= 0:
		return strconv.Itoa(g.Index) + ":" + strconv.Itoa(g.MIG)
	}
	return strconv.Itoa(g.Index)
}

// GPUs reads a list such as "1,3", "0-3", "[0, 1]", "0:1" or "GPU-8f2a". It
// keeps the order and drops repeats.
func GPUs(text string) ([]GPU, error) {
	list := strings.TrimSpace(text)
	if n := len(list); n >= 2 && (list[0] == '[' && list[n-1] == ']' || list[0] == '(' && list[n-1] == ')') {
		list = list[1 : n-1]
	}
	var gpus []GPU
	seen := map[GPU]bool{}
	for _, item := range strings.FieldsFunc(list, func(r rune) bool { return r == ',' || unicode.IsSpace(r) }) {
		named, err := gpuItem(strings.Trim(item, `"'`))
		if err != nil {
			return nil, err
		}
		for _, gpu := range named {
			if !seen[gpu] {
				seen[gpu] = true
				gpus = append(gpus, gpu)
			}
		}
	}
	if len(gpus) == 0 {
		return nil, fmt.Errorf("%q names no GPU; write a list such as 1, 1,3 or 0-3", text)
	}
	return gpus, nil
}

func gpuItem(item string) ([]GPU, error) {
	if uuid, ok := uuidPrefix(item); ok {
		return []GPU{{Index: -1, MIG: -1, UUID: uuid}}, nil
	}
	left, right, separator := item, item, byte(0)
	if at := strings.IndexAny(item, "-:"); at >= 0 {
		left, right, separator = item[:at], item[at+1:], item[at]
	}
	if !digits(left) || !digits(right) {
		return nil, fmt.Errorf("%q is not a GPU; write an index as nvidia-smi shows it (1), a range (0-3), "+
			"CARD:MIG or GPU-<uuid>", item)
	}
	// On overflow Atoi gives the largest int, which the next check refuses.
	first, _ := strconv.Atoi(left)
	last, _ := strconv.Atoi(right)
	switch {
	case max(first, last) >= maxGPUs:
		return nil, fmt.Errorf("%q goes past any machine's GPUs; use the indices that nvidia-smi shows", item)
	case separator == ':':
		return []GPU{{Index: first, MIG: last}}, nil
	case first > last:
		return nil, fmt.Errorf("the range %q runs backwards; write %d-%d, or list the GPUs with commas", item, last, first)
	}
	gpus := make([]GPU, 0, last-first+1)
	for index := first; index <= last; index++ {
		gpus = append(gpus, GPU{Index: index, MIG: -1})
	}
	return gpus, nil
}

// uuidPrefix gives item in the driver's letter case.
func uuidPrefix(item string) (string, bool) {
	if len(item) <= len("GPU-") {
		return "", false
	}
	kind, rest := strings.ToUpper(item[:4]), item[4:]
	foreign := func(r rune) bool { return !letter(r) && !digit(r) && r != '-' && r != '/' }
	if kind != "GPU-" && kind != "MIG-" || strings.ContainsFunc(rest, foreign) {
		return "", false
	}
	if lower := strings.ToLower(rest); strings.Trim(lower, "0123456789abcdef-") == "" {
		rest = lower
	}
	return kind + rest, true
}
