package legacy

import (
	"slices"
	"strings"
	"time"
)

const (
	// A mirror's task opens with the word "[gpurun job 38]". A key of our own
	// would not do: the other tool would leave it behind when it reuses the GPU.
	markPrefix = "[gpurun job "
	markSuffix = "]"

	maxCommandBytes = 512
)

// Claim is one held GPU. Just before its task starts it has only an Index.
type Claim struct {
	Index   int
	User    string
	Command []string
	PID     int
	Started time.Time
}

// Mirror is a gpurun job's claim, as the other tool is to see it.
type Mirror struct {
	Claim
	Job     string
	Devices string // the job's whole CUDA_VISIBLE_DEVICES
}

// Size is the number of GPUs that the file describes.
func (f *File) Size() int {
	if f == nil {
		return 0
	}
	return f.table.size()
}

// Claims returns the other tool's live claims: no mirror, and none that is stale.
func (f *File) Claims() []Claim {
	var claims []Claim
	for index := range f.Size() {
		if claim, held := f.claim(index); held && !claim.mirrored() && claim.live() {
			claims = append(claims, claim)
		}
	}
	return claims
}

// Mirror makes gpurun's entries exactly these. A live claim of the other tool
// keeps its GPU, and of several mirrors for one GPU the first counts.
func (f *File) Mirror(ours []Mirror) {
	for index := range f.Size() {
		claim, held := f.claim(index)
		wanted := slices.IndexFunc(ours, func(m Mirror) bool { return m.Index == index })
		switch {
		case wanted >= 0 && (!held || claim.mirrored() || !claim.live()):
			f.put(ours[wanted])
		case claim.mirrored():
			f.Release(index)
		}
	}
}

// Release frees a GPU, whoever holds it.
func (f *File) Release(index int) {
	if index < 0 || index >= f.Size() {
		return
	}
	f.table.set(keyAvail, index, true)
	for _, key := range []string{keyUser, keyTask, keyPID, keyStart, keyDevices} {
		f.table.set(key, index, nil)
	}
}

func (f *File) claim(index int) (claim Claim, held bool) {
	t := &f.table
	if cell[bool](t, keyAvail, index) {
		return Claim{}, false
	}
	claim = Claim{
		Index:   index,
		User:    cell[string](t, keyUser, index),
		Command: cell[[]string](t, keyTask, index),
		PID:     int(max(cell[int32](t, keyPID, index), 0)),
	}
	claim.Started, _ = time.ParseInLocation(time.DateTime, cell[string](t, keyStart, index), time.Local) // zero if unknown
	return claim, true
}

func (c Claim) mirrored() bool {
	return len(c.Command) > 0 && strings.HasPrefix(c.Command[0], markPrefix) && strings.HasSuffix(c.Command[0], markSuffix)
}

func (f *File) put(m Mirror) {
	var pid, started any
	if m.PID > 0 {
		pid = m.PID
	}
	if !m.Started.IsZero() {
		started = m.Started.Local().Format(time.DateTime)
	}
	f.table.set(keyAvail, m.Index, false)
	f.table.set(keyUser, m.Index, m.User)
	f.table.set(keyTask, m.Index, m.task())
	f.table.set(keyPID, m.Index, pid)
	f.table.set(keyStart, m.Index, started)
	f.table.set(keyDevices, m.Index, m.Devices)
}

func (m Mirror) task() []string {
	words := []string{markPrefix + m.Job + markSuffix}
	room := maxCommandBytes
	for _, word := range m.Command {
		room -= len(word) + 1
		if room < 0 {
			return append(words, "...")
		}
		words = append(words, word)
	}
	return words
}
