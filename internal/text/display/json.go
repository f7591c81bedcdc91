package display

import (
	"bytes"
	"encoding/json"

	"gpurun/internal/sys/wire"
)

// JSON is a value on one line.
func JSON(value any) ([]byte, error) { return IndentedJSON(value, "", "") }

// IndentedJSON makes all the JSON that gpurun prints, serves or sends. People read it
// too, so && stays &&, and what a terminal might obey is escaped. It ends in a newline.
func IndentedJSON(value any, margin, step string) ([]byte, error) {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent(margin, step)
	err := encoder.Encode(value)
	return wire.Escape(out.Bytes()), err
}
