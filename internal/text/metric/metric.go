// Package metric finds the numbers that a program has printed under a name, as in
// val_loss=0.4, val_loss: 0.4 and "val_loss": 0.4.
//
// A wrong number would pick the wrong run. So a name that is only the end of another
// does not count, and 1.2k, 00:12:30 or 1.2.3 is a value that has no number.
package metric

import (
	"bytes"
	"math"
	"slices"
	"strconv"
	"strings"
)

// Value is a number as it was printed. The zero Value is none.
type Value struct {
	Text   string
	Number float64 // NaN if the text is none
}

// Finite reports whether there is a value, and it is neither NaN nor infinite.
func (v Value) Finite() bool { return v.Text != "" && math.Abs(v.Number) <= math.MaxFloat64 }

// Parse reads a text that is a number and nothing else.
func Parse(text string) (v Value, ok bool) {
	v = number(text)
	return v, v.Text != "" && v.Text == text
}

// Search looks for the last value of one name.
type Search struct {
	Name   string
	Ignore string // lines that have this at their start are not the program's
}

// reach is how far from a name its value and its colours are looked for.
const reach = 200

// Last finds the last value in output. Each state of a progress bar counts.
func (s Search) Last(output []byte) Value {
	for _, at := range slices.Backward(s.occurrences(output)) {
		end := at + len(s.Name)
		v := value(afterSeparator(withoutEscapes(output[end:min(end+reach, len(output))])))
		if v.Text != "" && s.printed(output[:at]) {
			return v
		}
	}
	return Value{}
}

// occurrences goes forwards, which is many times faster than backwards.
func (s Search) occurrences(output []byte) (places []int) {
	name := []byte(s.Name)
	for at := 0; ; at += len(name) {
		skipped := bytes.Index(output[at:], name)
		if skipped < 0 {
			return places
		}
		at += skipped
		if beginsName(output[max(at-reach, 0):at]) {
			places = append(places, at)
		}
	}
}

// beginsName tells loss from val_loss, val/loss and val-loss by what comes before it.
func beginsName(before []byte) bool {
	if len(before) == 0 {
		return true
	}
	if last := before[len(before)-1]; !letter(last) {
		return !inName(last)
	}
	// The letter may end a colour.
	escape := bytes.LastIndexByte(before, '\x1b')
	return escape >= 0 && withoutEscapes(before[escape:]) == "" && beginsName(before[:escape])
}

// printed reports whether the line that before ends in is the program's own output,
// and not the line of source that a Python traceback quotes.
func (s Search) printed(before []byte) bool {
	start := bytes.LastIndexAny(before, "\r\n") + 1
	if s.Ignore != "" && bytes.HasPrefix(before[start:], []byte(s.Ignore)) {
		return false
	}
	above := bytes.TrimRight(before[max(start-4*reach, 0):start], "\r\n")
	above = above[bytes.LastIndexByte(above, '\n')+1:]
	return !bytes.Contains(above, []byte(`  File "`))
}

// withoutEscapes takes out a terminal's colours and cursor movements.
func withoutEscapes(text []byte) string {
	var plain strings.Builder
	for {
		before, rest, found := bytes.Cut(text, []byte("\x1b["))
		plain.Write(before)
		if !found {
			return plain.String()
		}
		text = bytes.TrimLeft(rest, "0123456789;:?")
		text = text[min(1, len(text)):]
	}
}

// afterSeparator is where the value begins that follows a name, or "".
func afterSeparator(text string) string {
	const quotes, blanks = `\"'`, " \t"
	text = strings.TrimLeft(strings.TrimLeft(text, quotes), blanks)
	if text == "" || text[0] != '=' && text[0] != ':' {
		return ""
	}
	text = strings.TrimLeft(strings.TrimLeft(text[1:], blanks), quotes)
	wrappers := [...]string{"tensor(", "tf.Tensor(", "Array(", "array(", "np.float16(", "np.float32(", "np.float64("}
	for _, wrapper := range wrappers {
		text = strings.TrimPrefix(text, wrapper)
	}
	return text
}

// value reads the one that text begins with. What only begins like a number is a value
// all the same, or an older one would be taken for the last.
func value(text string) Value {
	v := number(text)
	if v.Text != "" || digits(strings.TrimLeft(text, "+-.")) == 0 {
		return v
	}
	end := 0
	for end < len(text) && (inName(text[end]) || text[end] == ':' || text[end] == '+') {
		end++
	}
	return Value{Text: strings.Clone(text[:end]), Number: math.NaN()}
}

// number reads the one that text begins with.
func number(text string) Value {
	sign := len(text) - len(strings.TrimLeft(text, "+-"))
	end := sign + max(decimalLength(text[sign:]), wordLength(text[sign:]))
	rest := text[end:]
	continues := len(rest) > 1 && strings.IndexByte(".:-", rest[0]) >= 0 && digit(rest[1])
	if continues || rest != "" && (letter(rest[0]) || digit(rest[0]) || rest[0] == '_') {
		return Value{}
	}
	plain := strings.ReplaceAll(text[:end], ",", "")
	if strings.EqualFold(plain[sign:], "nan") {
		plain = "nan" // C prints a sign, which Go refuses
	}
	parsed, err := strconv.ParseFloat(plain, 64)
	if err != nil {
		return Value{}
	}
	return Value{Text: strings.Clone(text[:end]), Number: parsed}
}

// wordLength is that of the nan or inf that text begins with, or 0.
func wordLength(text string) int {
	for _, word := range [...]string{"nan", "infinity", "inf"} {
		if len(text) >= len(word) && strings.EqualFold(text[:len(word)], word) {
			return len(word)
		}
	}
	return 0
}

// decimalLength is that of a number such as 12,345.6 or 1e-3 that text begins with.
func decimalLength(text string) int {
	end := digits(text)
	if end >= 1 && end <= 3 && text[0] != '0' {
		for strings.HasPrefix(text[end:], ",") && digits(text[end+1:]) == 3 {
			end += len(",000")
		}
	}
	if strings.HasPrefix(text[end:], ".") && digits(text[end+1:]) > 0 {
		end += 1 + digits(text[end+1:])
	}
	if rest := text[end:]; end > 0 && (strings.HasPrefix(rest, "e") || strings.HasPrefix(rest, "E")) {
		exponent := strings.TrimLeft(rest[1:], "+-")
		if digits(exponent) > 0 {
			end = len(text) - len(exponent) + digits(exponent)
		}
	}
	return end
}

func digits(text string) int { return len(text) - len(strings.TrimLeft(text, "0123456789")) }

func digit(c byte) bool  { return '0' <= c && c <= '9' }
func letter(c byte) bool { return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' }
func inName(c byte) bool { return letter(c) || digit(c) || strings.IndexByte("_-/.@", c) >= 0 }
