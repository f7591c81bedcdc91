package value

import (
	"strconv"
	"strings"
)

func digit(r rune) bool  { return '0' <= r && r <= '9' }
func letter(r rune) bool { return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' }

func digits(s string) bool {
	return s != "" && strings.TrimLeftFunc(s, digit) == ""
}

// cutNumber takes a decimal number with no sign or exponent off the front of
// s, and the spaces after it.
func cutNumber(s string) (number float64, rest string, ok bool) {
	rest = strings.TrimLeft(s, "0123456789.")
	number, err := strconv.ParseFloat(s[:len(s)-len(rest)], 64)
	return number, strings.TrimSpace(rest), err == nil
}
