// Package wire reads and writes the JSON that lies on every job's path.
//
// encoding/json needs about 9 ms for a queue of 1,000 jobs, twice in each
// hand-off; it drops the fields of a newer release, and it replaces bytes that
// are not UTF-8. Here a type lists its fields once, in a Fields method that
// serves both directions. Zero values are left out, unknown fields are kept,
// and a stray byte is written as the lone surrogate U+DC00 plus its value.
package wire

import (
	"fmt"
	"math"
	"strconv"
	"time"
)

// Object is a type that is stored as a JSON object.
type Object interface {
	// Fields calls one function of this package for each field, and returns
	// the place where the object keeps the fields that it does not know.
	Fields(c *Codec) *Unknown
}

// Unknown holds the fields of a newer release, as JSON text.
type Unknown string

// Raw is a JSON value that is carried along without being decoded.
type Raw string

// Codec is one pass over a document, reading or writing.
type Codec struct {
	writing bool
	out     []byte

	in    string
	pos   int
	key   string // the field whose value is next, or "" at the end of the object
	depth int
	bad   bool
}

// Marshal appends the object's JSON to out.
func Marshal(out []byte, object Object) []byte {
	c := Codec{writing: true, out: out}
	c.object(object)
	return c.out
}

// Unmarshal fills the object from JSON text. After an error the fields that
// came before the fault are set.
func Unmarshal(text string, object Object) error {
	c := Codec{in: text}
	c.object(object)
	c.peek()
	if c.bad || c.pos < len(c.in) {
		return fmt.Errorf("invalid JSON near byte %d", c.pos)
	}
	return nil
}

// Done reports whether the object that is being read has no more fields.
func (c *Codec) Done() bool { return !c.writing && c.key == "" }

// at reports whether this field's value comes now. It is small enough to be
// inlined, so an absent field costs one comparison.
func (c *Codec) at(name string, set bool) bool {
	if c.writing {
		return set
	}
	return c.key == name
}

func (c *Codec) field(name string, value func()) {
	if c.writing {
		c.comma()
		c.out = append(append(append(c.out, '"'), name...), '"', ':')
		value()
		return
	}
	if !c.literal("null") {
		value()
	}
	c.nextKey(false)
}

func (c *Codec) comma() {
	if last := c.out[len(c.out)-1]; last != '{' && last != '[' {
		c.out = append(c.out, ',')
	}
}

// Int stores a number.
func Int[T ~int | ~int64](c *Codec, name string, p *T) {
	if c.at(name, *p != 0) {
		c.field(name, func() { intValue(c, p) })
	}
}

// RequiredInt stores a number that is written even when it is 0.
func RequiredInt[T ~int | ~int64](c *Codec, name string, p *T) {
	if c.at(name, true) {
		c.field(name, func() { intValue(c, p) })
	}
}

// OptionalInt stores a number that may be absent, which is not the same as 0.
func OptionalInt[T ~int | ~int64](c *Codec, name string, p **T) {
	if c.at(name, *p != nil) {
		c.field(name, func() { intValue(c, present(c, p)) })
	}
}

// Float stores a number. One that JSON cannot hold is left out.
func Float(c *Codec, name string, p *float64) {
	if c.at(name, *p != 0 && finite(*p)) {
		c.field(name, func() { floatValue(c, p) })
	}
}

// OptionalFloat is to Float as OptionalInt is to Int.
func OptionalFloat(c *Codec, name string, p **float64) {
	if c.at(name, *p != nil && finite(**p)) {
		c.field(name, func() { floatValue(c, present(c, p)) })
	}
}

// Time stores a time in RFC 3339. It writes UTC, which spares loading the local
// zone, and reads local time.
func Time(c *Codec, name string, p *time.Time) {
	if !c.at(name, !p.IsZero()) {
		return
	}
	c.field(name, func() {
		if c.writing {
			c.out = append(p.UTC().AppendFormat(append(c.out, '"'), time.RFC3339Nano), '"')
			return
		}
		at, err := time.Parse(time.RFC3339, c.text())
		*p, c.bad = at.Local(), c.bad || err != nil
	})
}

// String stores any bytes as a string.
func String[T ~string](c *Codec, name string, p *T) {
	if c.at(name, *p != "") {
		c.field(name, func() { stringValue(c, p) })
	}
}

// Bool stores a truth value.
func Bool(c *Codec, name string, p *bool) {
	if c.at(name, *p) {
		c.field(name, func() { boolValue(c, p) })
	}
}

// OptionalBool is to Bool as OptionalInt is to Int.
func OptionalBool(c *Codec, name string, p **bool) {
	if c.at(name, *p != nil) {
		c.field(name, func() { boolValue(c, present(c, p)) })
	}
}

func boolValue(c *Codec, p *bool) {
	if c.writing {
		c.out = strconv.AppendBool(c.out, *p)
		return
	}
	*p = c.literal("true")
	if !*p && !c.literal("false") {
		c.bad = true
	}
}

// Verbatim stores a value as it is.
func Verbatim(c *Codec, name string, p *Raw) {
	if !c.at(name, *p != "") {
		return
	}
	c.field(name, func() {
		if c.writing {
			c.out = append(c.out, *p...)
		} else {
			*p = Raw(c.skip())
		}
	})
}

// Ints stores a list of numbers.
func Ints[T ~int | ~int64](c *Codec, name string, p *[]T) {
	if c.at(name, len(*p) > 0) {
		list(c, name, p, func(item *T) { intValue(c, item) })
	}
}

// Strings stores a list of strings.
func Strings[T ~string](c *Codec, name string, p *[]T) {
	if c.at(name, len(*p) > 0) {
		list(c, name, p, func(item *T) { stringValue(c, item) })
	}
}

type objectPointer[T any] interface {
	*T
	Object
}

// Nested stores an object that may be absent.
func Nested[T any, P objectPointer[T]](c *Codec, name string, p **T) {
	if c.at(name, *p != nil) {
		c.field(name, func() { c.object(P(present(c, p))) })
	}
}

// Objects stores a list of objects, each on a line of its own.
func Objects[T any, P objectPointer[T]](c *Codec, name string, p *[]*T) {
	if !c.at(name, len(*p) > 0) {
		return
	}
	list(c, name, p, func(item **T) {
		if c.writing {
			c.out = append(c.out, '\n')
		}
		c.object(P(present(c, item)))
	})
}

func intValue[T ~int | ~int64](c *Codec, p *T) {
	if c.writing {
		c.out = strconv.AppendInt(c.out, int64(*p), 10)
	} else {
		*p = T(c.integer())
	}
}

func stringValue[T ~string](c *Codec, p *T) {
	if c.writing {
		c.out = appendString(c.out, string(*p))
	} else {
		*p = T(c.text())
	}
}

func floatValue(c *Codec, p *float64) {
	if c.writing {
		c.out = strconv.AppendFloat(c.out, *p, 'f', -1, 64)
		return
	}
	number, err := strconv.ParseFloat(c.skip(), 64)
	*p, c.bad = number, c.bad || err != nil
}

func finite(number float64) bool { return math.Abs(number) <= math.MaxFloat64 }

// present gives the value to write, or a new one to read into.
func present[T any](c *Codec, p **T) *T {
	if !c.writing {
		*p = new(T)
	}
	return *p
}

func list[T any](c *Codec, name string, p *[]T, item func(*T)) {
	c.field(name, func() {
		if c.writing {
			c.out = append(c.out, '[')
			for i := range *p {
				c.comma()
				item(&(*p)[i])
			}
			c.out = append(c.out, ']')
			return
		}
		*p = nil
		c.expect('[')
		for c.more(']', len(*p) == 0) {
			*p = append(*p, *new(T))
			item(&(*p)[len(*p)-1])
		}
	})
}

func (c *Codec) object(object Object) {
	if c.writing {
		c.out = append(c.out, '{')
		if unknown := *object.Fields(c); unknown != "" {
			c.comma()
			c.out = append(c.out, unknown...)
		}
		c.out = append(c.out, '}')
		return
	}
	c.expect('{')
	c.nextKey(true)
	// Fields in our own order take one pass. A pass that gets nowhere has met
	// a field that the object does not know.
	var kept []byte
	var unknown *Unknown
	for c.key != "" {
		before := c.pos
		unknown = object.Fields(c)
		if c.pos == before && c.key != "" {
			kept = append(appendString(append(kept, ','), c.key), ':')
			kept = append(kept, c.skip()...)
			c.nextKey(false)
		}
	}
	if kept != nil {
		*unknown = Unknown(kept[1:])
	}
}
