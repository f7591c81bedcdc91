package history

import (
	"bytes"
	"encoding/json"
	"time"
)

// maxID is the largest id that every JSON reader holds exactly.
const maxID = 1 << 53

// head is the start of a line, which is enough to rule most lines out at a
// small part of the cost of decoding them.
type head struct {
	id, run, uid int64
	rest         []byte
}

// parseHead fails on a line that is not laid out as encode does it. Such a line
// may still decode.
func parseHead(line []byte) (h head, ok bool) {
	if h.id, line, ok = cutNumber(line, linePrefix+`,"id":`); !ok {
		return h, false
	}
	if h.run, line, ok = cutNumber(line, `,"run":`); !ok {
		return h, false
	}
	h.uid, h.rest, ok = cutNumber(line, `,"uid":`)
	return h, ok
}

func cutNumber(line []byte, prefix string) (number int64, rest []byte, ok bool) {
	if line, ok = bytes.CutPrefix(line, []byte(prefix)); !ok {
		return 0, nil, false
	}
	for i, c := range line {
		if c < '0' || c > '9' || number > maxID {
			return number, line[i:], i > 0 && c == ',' && number <= maxID
		}
		number = number*10 + int64(c-'0')
	}
	return 0, nil, false
}

func (h head) endedBefore(limit time.Time) bool {
	rest, ok := bytes.CutPrefix(h.rest, []byte(`,"ended":"`))
	if !ok {
		return false
	}
	text, _, _ := bytes.Cut(rest, []byte(`"`))
	var ended time.Time
	return ended.UnmarshalText(text) == nil && ended.Before(limit)
}

// dropTornStart rescues a line that landed right behind a torn one. An appender
// looks for a torn end first, but one can appear between its look and its write.
func dropTornStart(line []byte) []byte {
	if len(line) == 0 || !bytes.Contains(line[1:], []byte(lineOpener)) || json.Valid(line) {
		return line
	}
	return line[bytes.LastIndex(line, []byte(lineOpener)):]
}

type storedRecord struct {
	Version int `json:"version"`
	Record
}

func slowDecode(line []byte) (Record, bool) {
	var stored storedRecord
	err := json.Unmarshal(line, &stored)
	return stored.Record, err == nil && stored.Version == version
}

func decode(line []byte) (Record, bool) {
	r, ok := quickDecode(string(line))
	if !ok {
		if r, ok = slowDecode(line); !ok {
			return Record{}, false
		}
	}
	for _, at := range []*time.Time{&r.Submitted, &r.Started, &r.Ended} {
		if !at.IsZero() {
			*at = at.Local()
		}
	}
	return r, r.ID > 0 && r.ID <= maxID
}
