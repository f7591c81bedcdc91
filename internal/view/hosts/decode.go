package hosts

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"

	"gpurun/internal/text/display"
	"gpurun/internal/view/usage"
	"gpurun/status"
)

// No gpurun comes near these. A table pads every row to its widest cell, so
// without them a small answer could take all of our memory.
const (
	maxTextBytes = 2 << 10
	maxListBytes = 8 << 10
	maxRows      = 20_000
	maxNumber    = 1e15
)

var errNonsense = errors.New("what it sent is not a report of gpurun's")

// decode finds the document, which gpurun's warnings may stand before.
func decode[T any](output []byte) (*T, error) {
	_, rest, _ := bytes.Cut(append([]byte("\n"), output...), []byte("\n{"))
	var document map[string]any
	if json.NewDecoder(bytes.NewReader(append([]byte("{"), rest...))).Decode(&document) != nil {
		return nil, errNonsense
	}
	if version, _ := document["version"].(float64); version > status.Version {
		return nil, fmt.Errorf("its report is of version %v; update gpurun here", version)
	} else if version != status.Version {
		return nil, errNonsense
	}
	report := new(T)
	text, err := json.Marshal(bounded(document))
	if err != nil || json.Unmarshal(text, report) != nil || !sensible(report) {
		return nil, errNonsense
	}
	return report, nil
}

func bounded(value any) any {
	switch value := value.(type) {
	case string:
		return display.Clip(value, maxTextBytes)
	case float64:
		return math.Copysign(min(math.Abs(value), maxNumber), value)
	case map[string]any:
		for key, member := range value {
			value[key] = bounded(member)
			if len(key) > maxTextBytes {
				delete(value, key)
			}
		}
	case []any:
		room := maxListBytes
		for i := range value {
			if room <= 0 || i == maxRows {
				return value[:i]
			}
			value[i] = bounded(value[i])
			if _, isRow := value[i].(map[string]any); !isRow {
				room -= len(fmt.Sprint(value[i])) + 1
			}
		}
	}
	return value
}

// sensible checks what the screens take for granted.
func sensible(report any) bool {
	if _, err := json.Marshal(report); err != nil { // Go reads time zones that it will not write
		return false
	}
	switch r := report.(type) {
	case *status.Report:
		devices := map[string]bool{}
		for _, gpu := range r.GPUs {
			devices[display.Device(gpu.Index, gpu.MIG)] = true
		}
		return len(devices) == len(r.GPUs)
	case *usage.Report:
		return !slices.ContainsFunc(r.Users, func(u usage.User) bool {
			return u.Jobs < 0 || u.GPUHours < 0 ||
				u.IdleGPUHours != nil && (*u.IdleGPUHours < 0 || *u.IdleGPUHours > 2*u.GPUHours)
		})
	}
	return true
}
