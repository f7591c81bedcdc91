package logfile

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

const (
	// MaxTail is the most of a log's end that a cut keeps. It passes through memory.
	MaxTail = 4 << 20

	// lineReach is how far a cut is moved in order to fall between two lines.
	lineReach = 4 << 10
)

// Cause is why a log was cut. It is stored.
type Cause string

// The causes.
const (
	ForRoom     Cause = "room"
	ForTerminal Cause = "terminal"
	ByPruning   Cause = "pruning"
)

// Gap is what has been cut from a log. A log has at most one, which each cut widens.
type Gap struct {
	Bytes int64 // 0 if the log is whole
	Cause Cause

	span        // of the line that marks it
	shift int64 // from an offset after it to its position
}

// String tells the log's owner.
func (g Gap) String() string {
	return fmt.Sprintf("%d bytes were cut from the middle of its log, %s", g.Bytes, g.why())
}

func (g Gap) why() string {
	switch g.Cause {
	case ForTerminal:
		return "since a terminal's log is kept short; -d and --log keep more"
	case ByPruning:
		return "since your logs had grown too large; --log keeps a copy that is never pruned"
	}
	return "to leave room on the disk; make room, or have the task print less"
}

func (g Gap) line() []byte {
	return fmt.Appendf(nil, "%swarning: %d bytes of output were cut here, %s\n", prefix, g.Bytes, g.why())
}

// in returns the gap if its line is still in the file, which anybody may have emptied.
func (g Gap) in(file *os.File) Gap {
	line := readAt(file, g.start, min(g.end-g.start, lineReach))
	if !bytes.Contains(line, fmt.Appendf(nil, " %d bytes ", g.Bytes)) {
		return Gap{}
	}
	return g
}

func (g Gap) position(offset int64) int64 {
	if offset < g.end {
		return min(offset, g.start)
	}
	return offset + g.shift
}

// offset leads to the gap's line from a position that has been cut.
func (g Gap) offset(position int64) int64 {
	if position-g.shift < g.end {
		return min(position, g.start)
	}
	return position - g.shift
}

// Cut leaves about head bytes of the log's beginning, and tail bytes of its end.
func (w *Writer) Cut(head, tail int64, cause Cause) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.cut(head, tail, cause)
}

func (w *Writer) cut(head, tail int64, cause Cause) error {
	w.awaitCopy(tail)
	list, unlock := w.lock()
	defer unlock()
	old, size := index{gap: w.gap.in(w.file)}, sizeOf(w.file)
	if list != nil {
		old = parseIndex(readAll(list), w.file)
	}

	start, from := w.middle(head, size-tail, old.gap)
	removed := from - start - (old.gap.end - old.gap.start)
	if removed <= 0 {
		return nil
	}
	gap := Gap{Bytes: old.gap.Bytes + removed, Cause: cause}
	mark := gap.line()
	if midLine(w.file, start) {
		mark = slices.Insert(mark, 0, '\n')
	}
	gap.span = span{start, start + int64(len(mark))}
	gap.shift = old.gap.shift + from - gap.end
	ending := append(mark, readAt(w.file, from, size-from)...)
	if err := w.putEnding(ending, start); err != nil {
		return err
	}
	w.gap = gap

	// Freeing a huge file takes long, and this process may not outlast it. So that comes last.
	listed := old.afterCut(gap, from)
	stored := listed.store(list)
	err := w.file.Truncate(min(start+int64(len(ending)), sizeOf(w.file)))
	if !stored {
		listed.store(list) // there is room now. Without it, the gap's line is still there to read
	}
	w.warnOnce(fmt.Sprintf("the middle of %s was cut, %s", w.file.Name(), gap.why()))
	return err
}

// middle gives the offsets between which a cut falls. They enclose the gap so far, and split no short line.
func (w *Writer) middle(head, tailStart int64, old Gap) (start, end int64) {
	start = w.base + head
	before := readAt(w.file, start-min(head, lineReach), min(head, lineReach))
	if i := bytes.LastIndexByte(before, '\n'); i >= 0 {
		start -= int64(len(before) - i - 1)
	}
	if old.Bytes > 0 {
		start = min(start, old.start)
	}
	end = max(tailStart, old.end)
	if midLine(w.file, end) {
		after := readAt(w.file, end, min((sizeOf(w.file)-end)/2, lineReach))
		end += int64(bytes.IndexByte(after, '\n') + 1)
	}
	return start, end
}

// putEnding writes over what is at an offset, so that the latest output is on the disk at every moment.
func (w *Writer) putEnding(ending []byte, offset int64) error {
	if over := reopen(w.file, unix.O_WRONLY); over != nil { // Linux appends even a pwrite to a file that is open for that
		defer over.Close()
		if _, err := over.WriteAt(ending, offset); err == nil {
			return nil
		}
	}
	// Under copy-on-write that takes room, which must be made first.
	if err := w.file.Truncate(offset); err != nil {
		return err
	}
	n, _ := w.file.Write(ending) // somebody else may have taken it at once
	w.missing += int64(len(ending) - n)
	return nil
}

// reopen opens the same file in another way, whatever has become of its name, or returns nil.
func reopen(file *os.File, flag int) *os.File {
	fd, err := unix.Open("/proc/self/fd/"+strconv.Itoa(int(file.Fd())), flag|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	return os.NewFile(uintptr(fd), file.Name())
}
