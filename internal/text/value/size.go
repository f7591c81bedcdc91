package value

import (
	"fmt"
	"math"
	"strings"
)

const maxMiB = 1 << 30

// Size is an amount of GPU memory. Exactly one field is set.
type Size struct {
	MiB     int64
	Percent float64 // of the card, above 0 and up to 100
}

// ParseSize reads 10G, 10GB, 10GiB, 512M or 25%. Units are powers of 1024, as
// nvidia-smi counts, and a part of a MiB is rounded up.
func ParseSize(text string) (Size, error) {
	s := strings.TrimSpace(text)
	number, unit, ok := cutNumber(strings.ToLower(s))
	mib := number
	switch unit {
	case "k", "kb", "ki", "kib":
		mib /= 1 << 10
	case "", "%", "m", "mb", "mi", "mib":
	case "g", "gb", "gi", "gib":
		mib *= 1 << 10
	case "t", "tb", "ti", "tib":
		mib *= 1 << 20
	default:
		ok = false
	}
	switch {
	case !ok:
		return Size{}, fmt.Errorf("%q is not a size; write it like 10G, 512M or 25%%", text)
	case mib == 0:
		return Size{}, fmt.Errorf("%q is no memory at all; give a size above 0, such as 512M", text)
	case unit == "":
		return Size{}, fmt.Errorf("%q has no unit; write %[2]sG, %[2]sM or %[2]s%%", text, s)
	case unit == "%" && number > 100:
		return Size{}, fmt.Errorf("%q is more than the whole card; use 100%% or less", text)
	case unit == "%":
		return Size{Percent: number}, nil
	case mib > maxMiB:
		return Size{}, fmt.Errorf("%q is more than any card has; check the unit", text)
	}
	return Size{MiB: int64(math.Ceil(mib))}, nil
}
