package state

import (
	"cmp"
	"strconv"
	"strings"
)

// Key names a job: "12", or "12.3" for run 3 of sweep 12.
type Key string

// MaxID is the largest id that is believed. Counting on from it stays within
// what every JSON reader can hold exactly.
const MaxID = 1 << 49

// NewKey names a job. Run is 0 for anything but a sweep's run.
func NewKey(id, run int64) Key {
	key := strconv.FormatInt(id, 10)
	if run > 0 {
		key += "." + strconv.FormatInt(run, 10)
	}
	return Key(key)
}

// Split returns the numbers in the key.
func (k Key) Split() (id, run int64) {
	idText, runText, isRun := strings.Cut(string(k), ".")
	id, _ = strconv.ParseInt(idText, 10, 64)
	if isRun {
		run, _ = strconv.ParseInt(runText, 10, 64)
	}
	return id, run
}

// Sweep is the sweep that this is a run of, or "".
func (k Key) Sweep() Key {
	if id, _, isRun := strings.Cut(string(k), "."); isRun {
		return Key(id)
	}
	return ""
}

// Valid reports whether the key is well formed, and so safe in a file's name.
func (k Key) Valid() bool {
	id, run, isRun := strings.Cut(string(k), ".")
	return isNumber(id) && (!isRun || isNumber(run))
}

func isNumber(s string) bool {
	for i := range len(s) {
		if s[i] < '0' || s[i] > '9' {
			return false
		}
	}
	return s != "" && s[0] != '0' && len(s) <= 16
}

// Compare orders keys by id, then by run.
func (k Key) Compare(other Key) int {
	id, run := k.Split()
	otherID, otherRun := other.Split()
	return cmp.Or(cmp.Compare(id, otherID), cmp.Compare(run, otherRun))
}
