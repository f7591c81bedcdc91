package display

import (
	"math"
	"strings"
)

// Bar gives the filled and the empty part of a bar that is width cells long.
// Any fraction above 0 fills at least one.
func Bar(fraction float64, width int) (filled, empty string) {
	cells := 0
	if fraction > 0 {
		cells = min(max(int(math.Round(min(fraction, 1)*float64(width))), 1), width)
	}
	return strings.Repeat("■", cells), strings.Repeat("·", width-cells)
}
