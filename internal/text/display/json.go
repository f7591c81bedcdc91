package display

import (
	"bytes"
	"encoding/json"

	"gpurun/internal/sys/wire"
)

// JSON is a value on one line.
func JSON(value any) ([]byte, error) { return IndentedJSON(value, "", "") }

// IndentedJSON is one value from a JSONMaker.
func IndentedJSON(value any, margin, step string) ([]byte, error) {
	return JSONMaker(margin, step)(value)
}

// JSONMaker makes all the JSON that gpurun prints, serves or sends. People read it too, so && stays &&,
// and what a terminal might obey is escaped. Each text ends in a newline, and is good until the next call.
func JSONMaker(margin, step string) func(value any) ([]byte, error) {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent(margin, step)
	return func(value any) ([]byte, error) {
		out.Reset()
		err := encoder.Encode(value)
		return wire.Escape(out.Bytes()), err
	}
}
