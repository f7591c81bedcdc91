package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/xrash/smetrics"

	"gpurun/internal/text/display"
)

// unknown refuses a flag that the table lacks.
func (t table) unknown(typed string) error {
	if near := t.nearest(flagName(typed)); near != nil {
		return fmt.Errorf("unknown option %s; did you mean --%s?", display.Text(typed), near.long)
	}
	return fmt.Errorf("unknown option %s; see gpurun --help all (the task's own options go after its name)",
		display.Text(typed))
}

// nearest finds the flag that a name was most likely meant to be.
func (t table) nearest(name string) *flag {
	name = strings.ReplaceAll(strings.ToLower(name), "_", "-")
	if long := usualName(name); long != "" {
		return t.find(long)
	}
	var best *flag
	least := min(len(name)/3, 2) + 1
	for f := range t.each {
		distance := smetrics.WagnerFischer(name, f.long, 1, 1, 1)
		if slices.Equal(slices.Sorted(slices.Values([]byte(name))), slices.Sorted(slices.Values([]byte(f.long)))) {
			distance = 1 // its letters are in another order
		}
		if len(name) > 2 && (strings.HasPrefix(f.long, name) || len(f.long) > 2 && strings.HasPrefix(name, f.long)) {
			distance = min(distance, 1)
		}
		if distance < least {
			best, least = f, distance
		}
	}
	return best
}

// usualName knows what other tools call our flags.
func usualName(name string) string {
	switch name {
	case "gpus", "gpu", "gres", "count", "ngpus":
		return "num"
	case "g", "devices", "gpu-ids":
		return "force"
	case "undrain", "unreserve", "free":
		return "release"
	case "list", "ls", "queue", "ps":
		return "status"
	case "kill", "stop", "rm":
		return "cancel"
	case "timeout":
		return "time"
	case "background", "bg":
		return "detach"
	case "output":
		return "log"
	}
	return ""
}
