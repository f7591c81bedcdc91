package wire

import (
	"strconv"
	"strings"
)

const maxDepth = 64

// peek passes over white space, and returns the next byte or 0.
func (c *Codec) peek() byte {
	for ; c.pos < len(c.in); c.pos++ {
		if b := c.in[c.pos]; b > ' ' || b != ' ' && b != '\n' && b != '\t' && b != '\r' {
			return b
		}
	}
	return 0
}

func (c *Codec) expect(b byte) {
	if c.bad || c.peek() != b {
		c.bad = true
		return
	}
	c.pos++
}

func (c *Codec) literal(word string) bool {
	if c.peek() != word[0] || !strings.HasPrefix(c.in[c.pos:], word) {
		return false
	}
	c.pos += len(word)
	return true
}

// more reports whether a list or an object has another item before its end.
func (c *Codec) more(end byte, first bool) bool {
	if !c.bad && c.peek() == end {
		c.pos++
		return false
	}
	if !first {
		c.expect(',')
	}
	return !c.bad
}

func (c *Codec) nextKey(first bool) {
	c.key = ""
	if !c.more('}', first) {
		return
	}
	key := c.text()
	c.expect(':')
	c.bad = c.bad || key == ""
	if !c.bad {
		c.key = key
	}
}

func (c *Codec) digits() {
	start := c.pos
	for c.pos < len(c.in) && c.in[c.pos]-'0' <= 9 {
		c.pos++
	}
	c.bad = c.bad || c.pos == start
}

func (c *Codec) accept(set string) bool {
	if c.pos == len(c.in) || strings.IndexByte(set, c.in[c.pos]) < 0 {
		return false
	}
	c.pos++
	return true
}

func (c *Codec) wholePart() string {
	negative := c.peek() == '-'
	start := c.pos
	if negative {
		c.pos++
	}
	if c.pos < len(c.in) && c.in[c.pos] == '0' {
		c.pos++
	} else {
		c.digits()
	}
	return c.in[start:c.pos]
}

func (c *Codec) integer() int64 {
	n, err := strconv.Atoi(c.wholePart())
	c.bad = c.bad || err != nil
	return int64(n)
}

// skip checks a value of any kind, and returns its text.
func (c *Codec) skip() string {
	first := c.peek()
	start := c.pos
	switch {
	case first == '"':
		c.quoted()
	case first == '{' || first == '[':
		c.skipItems(first)
	case c.literal("true") || c.literal("false") || c.literal("null"):
	default:
		c.wholePart()
		if c.accept(".") {
			c.digits()
		}
		if c.accept("eE") {
			c.accept("+-")
			c.digits()
		}
	}
	return c.in[start:c.pos]
}

func (c *Codec) skipItems(open byte) {
	c.pos++
	c.depth++
	c.bad = c.bad || c.depth > maxDepth
	end := open + 2 // ']' or '}'
	for first := true; c.more(end, first); first = false {
		if open == '{' {
			c.quoted()
			c.expect(':')
		}
		c.skip()
	}
	c.depth--
}
