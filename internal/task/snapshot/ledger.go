package snapshot

import (
	"bytes"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/sys/atomicfile"
	"gpurun/internal/sys/wire"
)

// A stamp tells one state of a file from another. The zero value stands for no file.
type stamp struct {
	inode, born   int64
	size, written int64
	mode          int64
}

func stampOf(path string) stamp {
	var x unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &x)
	if err == nil {
		nanoseconds := func(t unix.StatxTimestamp) int64 { return t.Sec*int64(time.Second) + int64(t.Nsec) }
		return stamp{int64(x.Ino), nanoseconds(x.Btime), int64(x.Size), nanoseconds(x.Mtime), int64(x.Mode)}
	}
	var info unix.Stat_t
	if unix.Lstat(path, &info) != nil { // an old kernel has only this
		return stamp{}
	}
	return stamp{int64(info.Ino), 0, info.Size, info.Mtim.Nano(), int64(info.Mode)}
}

func (s stamp) exists() bool { return s != stamp{} }

func (s stamp) is(kind int64) bool { return s.mode&unix.S_IFMT == kind }

func (s stamp) sameFile(other stamp) bool {
	return s.exists() && s.inode == other.inode && s.born == other.born
}

func (s *stamp) field(c *wire.Codec, name string) {
	var numbers []int64
	if s.exists() {
		numbers = []int64{s.inode, s.born, s.size, s.written, s.mode}
	}
	wire.Ints(c, name, &numbers)
	if len(numbers) == 5 {
		*s = stamp{numbers[0], numbers[1], numbers[2], numbers[3], numbers[4]}
	}
}

// An entry is how a file stood in the copy and in the real tree, when they last agreed.
type entry struct {
	Path      string // the real one
	Own, Real stamp
	Aside     string // where an output is, if a newer file has its name
	Loose     bool   // it was copied, but may be what another job makes

	unknown wire.Unknown
}

func (e *entry) Fields(c *wire.Codec) *wire.Unknown {
	wire.String(c, "path", &e.Path)
	e.Own.field(c, "own")
	e.Real.field(c, "real")
	wire.String(c, "aside", &e.Aside)
	wire.Bool(c, "loose", &e.Loose)
	return &e.unknown
}

type entries map[string]*entry

// A ledger lists what is in a snapshot. What was copied has one of its own, which is large and never changes.
type ledger struct {
	Top    string
	Dirs   entries // that are no links, with the real ones as they were last listed
	Linked entries // the plain files behind links
	Files  entries // that have been delivered, or copied
}

type storedLedger struct {
	Top                 string
	Dirs, Linked, Files []*entry

	unknown wire.Unknown
}

func (l *storedLedger) Fields(c *wire.Codec) *wire.Unknown {
	wire.String(c, "top", &l.Top)
	wire.Objects(c, "dirs", &l.Dirs)
	wire.Objects(c, "linked", &l.Linked)
	wire.Objects(c, "files", &l.Files)
	return &l.unknown
}

func newLedger(top string) *ledger { return &ledger{top, entries{}, entries{}, entries{}} }

func readLedger(file string) (*ledger, error) {
	data, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	var stored storedLedger
	err = wire.Unmarshal(string(data), &stored)
	byPath := func(list []*entry) entries {
		all := make(entries, len(list))
		for _, e := range list {
			all[e.Path] = e
		}
		return all
	}
	return &ledger{stored.Top, byPath(stored.Dirs), byPath(stored.Linked), byPath(stored.Files)}, err
}

// write spares the disk if nothing has changed.
func (l *ledger) write(file string, durable bool) error {
	list := func(all entries) []*entry {
		return slices.SortedFunc(maps.Values(all), func(a, b *entry) int { return strings.Compare(a.Path, b.Path) })
	}
	stored := &storedLedger{Top: l.Top, Dirs: list(l.Dirs), Linked: list(l.Linked), Files: list(l.Files)}
	data := wire.Marshal(nil, stored)
	if old, err := os.ReadFile(file); err == nil && bytes.Equal(old, data) {
		return nil
	}
	return atomicfile.Write(file, data, 0o600, durable)
}
