package testbed

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
)

const missing = "missing"

// JSONPath returns the value at a path such as "jobs.id=3.gpus": a string as it
// is, anything else as compact JSON, or "missing". Each step is an object's key
// or, in a list, an index (-1 is the last), KEY=VALUE for the first element that
// has it (several are joined by "&"), "*" for every element, or "len".
func JSONPath(document, path string) (string, error) {
	decoder := json.NewDecoder(strings.NewReader(document))
	decoder.UseNumber()
	var value any
	if err := decoder.Decode(&value); err != nil {
		return "", fmt.Errorf("not JSON: %w", err)
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return "", errors.New("more text follows the JSON")
	}
	return render(follow(value, strings.Split(path, "."))), nil
}

func follow(value any, steps []string) any {
	if len(steps) == 0 {
		return value
	}
	switch value := value.(type) {
	case map[string]any:
		if field, ok := value[steps[0]]; ok {
			return follow(field, steps[1:])
		}
	case []any:
		return followList(value, steps[0], steps[1:])
	}
	return missing
}

func followList(list []any, step string, rest []string) any {
	if strings.Contains(step, "=") {
		for _, element := range list {
			if matches(element, step) {
				return follow(element, rest)
			}
		}
	}
	switch index, err := strconv.Atoi(step); {
	case step == "len":
		return follow(len(list), rest)
	case step == "*":
		all := make([]any, len(list))
		for i, element := range list {
			all[i] = follow(element, rest)
		}
		return all
	case err == nil && -len(list) <= index && index < len(list):
		return follow(list[(index+len(list))%len(list)], rest)
	}
	return missing
}

func matches(element any, conditions string) bool {
	for condition := range strings.SplitSeq(conditions, "&") {
		key, want, _ := strings.Cut(condition, "=")
		if render(follow(element, []string{key})) != want {
			return false
		}
	}
	return true
}

func render(value any) string {
	if text, ok := value.(string); ok {
		return text
	}
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // it came from JSON
	return strings.TrimSuffix(text.String(), "\n")
}
