package display

import (
	"strings"
	"unicode"
	"unicode/utf8"

	eastasian "golang.org/x/text/width"
)

const ellipsis = "…"

// Width gives the number of terminal cells that s fills. s must have no
// control characters: see Text.
func Width(s string) int {
	if printableASCII(s) {
		return len(s)
	}
	width := 0
	for _, r := range s {
		width += cells(r)
	}
	return width
}

// Cut shortens s to width cells, and marks the cut.
func Cut(s string, width int) string {
	if Width(s) <= width {
		return s
	}
	if width <= 0 {
		return ""
	}
	used := 0
	for i, r := range s {
		used += cells(r)
		if used >= width {
			return s[:i] + ellipsis
		}
	}
	return s
}

// Clip is Cut for a limit in bytes, to which the mark is added.
func Clip(s string, limit int) string {
	if len(s) <= limit {
		return s
	}
	for limit > 0 && !utf8.RuneStart(s[limit]) {
		limit--
	}
	return s[:limit] + ellipsis
}

// Wrap breaks s into lines of at most width cells, between words where it can.
// A width of 0 is no limit.
func Wrap(s string, width int) []string {
	var lines []string
	for width > 0 && Width(s) > width {
		end, used := len(s), 0
		for i, r := range s {
			used += cells(r)
			if used > width && i > 0 {
				end = i
				break
			}
		}
		if end == len(s) {
			break
		}
		if space := strings.LastIndexByte(s[:end+1], ' '); space > 0 {
			end = space
		}
		lines, s = append(lines, s[:end]), strings.TrimPrefix(s[end:], " ")
	}
	return append(lines, s)
}

// Paragraph is text made safe to print, wrapped and painted.
func Paragraph(text string, style Style, width int, color bool) string {
	var out strings.Builder
	for _, line := range Wrap(Text(text), width) {
		out.WriteString(style.Paint(line, color) + "\n")
	}
	return out.String()
}

func cells(r rune) int {
	switch {
	case r < 0x300:
		return 1
	case r == 0xfe0f: // widens the symbol before it to an emoji
		return 1
	case unicode.In(r, unicode.Mn, unicode.Me, unicode.Cf), 0x1160 <= r && r <= 0x11ff:
		return 0
	}
	if kind := eastasian.LookupRune(r).Kind(); kind == eastasian.EastAsianWide || kind == eastasian.EastAsianFullwidth {
		return 2
	}
	return 1
}
