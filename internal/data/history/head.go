package history

import (
	"bytes"
	"hash/maphash"
	"sync"
)

// head is the start of a line, which is enough to rule most lines out at a
// small part of the cost of decoding them.
type head struct {
	id, run, uid int64
	ended, state []byte
	rest         []byte // begins with the name, if there is one
}

// parseHead fails on a line that is not laid out as encode does it. Such a line
// may still decode.
func parseHead(line []byte) (h head, ok bool) {
	h.id, line, ok = cutNumber(line, linePrefix+`,"id":`)
	if !ok {
		return h, false
	}
	h.run, line, ok = cutNumber(line, `,"run":`)
	if !ok {
		return h, false
	}
	h.uid, line, ok = cutNumber(line, `,"uid":`)
	h.ended, line = cutText(line, `,"ended":"`)
	h.state, h.rest = cutText(line, `,"state":"`)
	return h, ok
}

func hasPrefix(line []byte, prefix string) bool {
	return len(line) >= len(prefix) && string(line[:len(prefix)]) == prefix
}

func cutNumber(line []byte, prefix string) (number int64, rest []byte, ok bool) {
	if !hasPrefix(line, prefix) {
		return 0, nil, false
	}
	line = line[len(prefix):]
	for i, c := range line {
		if c < '0' || c > '9' || number > maxID {
			return number, line[i:], i > 0 && c == ',' && number <= maxID
		}
		number = number*10 + int64(c-'0')
	}
	return 0, nil, false
}

// cutText takes off a string up to its first quote, which may be an escaped one. It is nil if the field is not next.
func cutText(line []byte, prefix string) (text, rest []byte) {
	if !hasPrefix(line, prefix) {
		return nil, line
	}
	line = line[len(prefix):]
	end := bytes.IndexByte(line, '"')
	if end < 0 {
		return nil, nil
	}
	return line[:end], line[end+1:]
}

// endedBefore compares texts, which is quicker than reading the time. limit is UTC, in the layout toTheSecond.
func (h *head) endedBefore(limit string) bool {
	return len(h.ended) > len(toTheSecond) && h.ended[len(h.ended)-1] == 'Z' &&
		string(h.ended[:len(toTheSecond)]) < limit
}

const toTheSecond = "2006-01-02T15:04:05"

// namedOtherwise is false if the name takes decoding, or is not in its usual place.
func (h *head) namedOtherwise(wanted func(name []byte) bool) bool {
	name, _ := cutText(h.rest, `,"name":"`)
	if name == nil {
		return (hasPrefix(h.rest, `,"command":`) || !bytes.Contains(h.rest, []byte(`"name"`))) && !wanted(nil)
	}
	return bytes.IndexByte(name, '\\') < 0 && !wanted(name)
}

// finalState is the state if it is one that no other line overrules, and otherwise "".
func (h *head) finalState() string {
	for _, state := range [...]string{Succeeded, Failed, Cancelled, TimedOut} {
		if string(h.state) == state {
			return state
		}
	}
	return ""
}

// codeMark is a checksum of the fields that say which code ran: commit, dirty, edits and changed.
// They stand together. In a string their quotes would be escaped, so they can be searched for.
func codeMark(line []byte) uint64 {
	start := bytes.Index(line, []byte(`mmit":"`)) // a line has fewer m's than quotes
	if start < 0 {
		start = bytes.Index(line, []byte(`hanged":[`))
	}
	if start < 0 {
		return 0
	}
	fields := line[start:]
	_, rest := cutText(fields, `mmit":"`)
	rest = bytes.TrimPrefix(bytes.TrimPrefix(rest, []byte(`,"dirty":true`)), []byte(`,"dirty":false`))
	if hasPrefix(rest, `,"edits":"`) {
		_, rest = cutText(rest, `,"edits":"`)
	}
	if hasPrefix(rest, `,"changed":[`) || hasPrefix(rest, `hanged":[`) {
		_, rest, _ = bytes.Cut(rest, []byte(`"]`))
	}
	return maphash.Bytes(markSeed(), fields[:len(fields)-len(rest)])
}

var markSeed = sync.OnceValue(maphash.MakeSeed)
