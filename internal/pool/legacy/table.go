package legacy

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"unicode/utf16"
	"unicode/utf8"
)

// The parallel arrays.
const (
	keyAvail   = "avail"
	keyUser    = "user"
	keyTask    = "task"
	keyPID     = "task_pid"
	keyStart   = "task_start"
	keyDevices = "gpu_name"
)

const maxGPUs = 1024

// table is the file's contents. Cells stay raw, so that those we do not change
// go back as they came.
type table struct {
	others  map[string]json.RawMessage
	columns map[string][]json.RawMessage
	changed bool
}

func parse(data []byte) (table, error) {
	t := table{columns: map[string][]json.RawMessage{}}
	if len(bytes.TrimSpace(data)) == 0 {
		return t, nil
	}
	if json.Unmarshal(data, &t.others) != nil {
		return t, errors.New("it is not a JSON object")
	}
	if len(t.others) == 0 {
		return t, nil
	}
	if t.others[keyAvail] == nil {
		return t, fmt.Errorf("it has no %q", keyAvail)
	}
	for _, key := range []string{keyAvail, keyUser, keyTask, keyPID, keyStart, keyDevices} {
		var column []json.RawMessage
		if raw := t.others[key]; raw != nil {
			if err := json.Unmarshal(raw, &column); err != nil || len(column) > maxGPUs {
				return t, fmt.Errorf("%q is not a list of at most %d", key, maxGPUs)
			}
		}
		for len(column) < t.size() {
			column = append(column, json.RawMessage("null"))
		}
		t.columns[key] = column
		delete(t.others, key)
	}
	for index, raw := range t.columns[keyAvail] {
		if text := string(raw); text != "true" && text != "false" {
			return t, fmt.Errorf("%q is neither true nor false for GPU %d", keyAvail, index)
		}
	}
	return t, nil
}

func (t *table) size() int { return len(t.columns[keyAvail]) }

// cell gives the zero value for null, and for a value of another type.
func cell[T any](t *table, key string, index int) T {
	var value, zero T
	if json.Unmarshal(t.columns[key][index], &value) != nil {
		return zero
	}
	return value
}

func (t *table) set(key string, index int, value any) {
	raw, _ := json.Marshal(value) // plain values only
	// The other tool spaces and escapes its JSON differently, so compare meanings.
	var before, after any
	err := errors.Join(json.Unmarshal(t.columns[key][index], &before), json.Unmarshal(raw, &after))
	if err == nil && reflect.DeepEqual(before, after) {
		return
	}
	t.columns[key][index], t.changed = raw, true
}

func (t *table) encode() ([]byte, error) {
	all := map[string]any{}
	for key, raw := range t.others {
		all[key] = raw
	}
	for key, column := range t.columns {
		all[key] = column
	}
	data, err := json.Marshal(all)
	return toASCII(data), err
}

// toASCII escapes as Python does, which reads the file in its user's locale.
func toASCII(data []byte) []byte {
	out := make([]byte, 0, len(data))
	for _, r := range string(data) {
		if r < utf8.RuneSelf {
			out = append(out, byte(r))
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			out = fmt.Appendf(out, `\u%04x`, unit)
		}
	}
	return out
}
