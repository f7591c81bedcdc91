package wire

import (
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

const (
	strayByteBase = 0xdc00
	escapeLetters = "\"\\/bfnrt"
	escapedBytes  = "\"\\/\b\f\n\r\t"
)

// appendString appends any bytes as a JSON string.
func appendString(out []byte, s string) []byte {
	out = append(out, '"')
	for i := 0; i < len(s); {
		if plain := plainPrefix(s[i:]); plain > 0 {
			out, i = append(out, s[i:i+plain]...), i+plain
			continue
		}
		r, size := utf8.DecodeRuneInString(s[i:])
		switch {
		case r == '"' || r == '\\':
			out = append(out, '\\', s[i])
		case r == utf8.RuneError && size == 1:
			out = appendEscape(out, strayByteBase+rune(s[i]))
		case Invisible(r):
			out = appendEscape(out, r)
		default:
			out = append(out, s[i:i+size]...)
		}
		i += size
	}
	return append(out, '"')
}

// plainPrefix counts the bytes at the start that are ASCII and need no escape.
func plainPrefix(s string) int {
	for i := range len(s) {
		if b := s[i]; b < ' ' || b > '~' || b == '"' || b == '\\' {
			return i
		}
	}
	return len(s)
}

// Invisible reports whether a terminal might obey r, or show nothing for it. The two
// joiners are part of ordinary Persian, Indic and emoji text.
func Invisible(r rune) bool { return !strconv.IsGraphic(r) && r != '\u200c' && r != '\u200d' }

// Escape spells out the invisible characters that encoding/json leaves in a document:
// DEL, C1 controls, direction overrides and the like. They can only stand in its
// strings, so it means the same afterwards.
func Escape(document []byte) []byte {
	if !slices.ContainsFunc(document, func(b byte) bool { return b > '~' }) {
		return document
	}
	out := make([]byte, 0, len(document))
	for _, r := range string(document) {
		if r > '~' && Invisible(r) {
			out = appendEscape(out, r)
		} else {
			out = utf8.AppendRune(out, r)
		}
	}
	return out
}

func appendEscape(out []byte, r rune) []byte {
	const hex = "0123456789abcdef"
	if utf16.RuneLen(r) == 2 {
		high, low := utf16.EncodeRune(r)
		return appendEscape(appendEscape(out, high), low)
	}
	return append(out, '\\', 'u', hex[r>>12], hex[r>>8&15], hex[r>>4&15], hex[r&15])
}

// quoted checks a string, and returns what stands between its quotes.
func (c *Codec) quoted() (body string, escaped bool) {
	c.expect('"')
	in, start := c.in, c.pos
	for i := start; i < len(in) && in[i] >= ' ' && !c.bad; i++ {
		switch in[i] {
		case '"':
			c.pos = i + 1
			return in[start:i], escaped
		case '\\':
			escaped = true
			_, size := escape(in[i:])
			c.bad = size == 0
			i += size - 1
		}
	}
	c.bad = true
	return "", false
}

// escape decodes the escape that s starts with. Its size is 0 if there is none.
func escape(s string) (r rune, size int) {
	if len(s) < 2 || s[0] != '\\' {
		return 0, 0
	}
	if i := strings.IndexByte(escapeLetters, s[1]); i >= 0 {
		return rune(escapedBytes[i]), 2
	}
	if s[1] == 'u' && len(s) >= 6 {
		if n, err := strconv.ParseUint(s[2:6], 16, 16); err == nil {
			return rune(n), 6
		}
	}
	return 0, 0
}

func (c *Codec) text() string {
	body, escaped := c.quoted()
	if !escaped {
		return body
	}
	out := make([]byte, 0, len(body))
	for body != "" {
		r, size := escape(body)
		if size == 0 {
			out, body = append(out, body[0]), body[1:]
			continue
		}
		body = body[size:]
		low, lowSize := escape(body)
		switch pair := utf16.DecodeRune(r, low); {
		case pair != utf8.RuneError:
			out, body = utf8.AppendRune(out, pair), body[lowSize:]
		case r >= strayByteBase+utf8.RuneSelf && r <= strayByteBase+0xff:
			out = append(out, byte(r-strayByteBase))
		default:
			out = utf8.AppendRune(out, r)
		}
	}
	return string(out)
}
