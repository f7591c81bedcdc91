package logfile

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// gpurun's own lines stand in a log among the task's output, and a task may print
// anything. So the index has "START END" for each, in order. Among them, the gap's
// line has "START END SHIFT BYTES CAUSE".

// IndexPath is the index of a log.
func IndexPath(log string) string { return log + ".own" }

type span struct{ start, end int64 }

type index struct {
	spans []span // with the gap's
	gap   Gap
}

func readAll(list *os.File) string {
	data, _ := io.ReadAll(io.NewSectionReader(list, 0, math.MaxInt64)) // what was read will do
	return string(data)
}

func parseIndex(text string, log *os.File) (x index) {
	for line := range strings.Lines(text) {
		var g Gap
		fields, _ := fmt.Sscan(line, &g.start, &g.end, &g.shift, &g.Bytes, &g.Cause) // most lines have only two
		if fields >= 2 && g.start < g.end {
			x.spans = append(x.spans, g.span)
		}
		if fields == 5 {
			x.gap = g.in(log)
		}
	}
	return x
}

// store reports whether the index is written.
func (x index) store(list *os.File) bool {
	if list == nil || list.Truncate(0) != nil {
		return false
	}
	var text []byte
	for _, s := range x.spans {
		if s == x.gap.span {
			text = fmt.Appendln(text, s.start, s.end, x.gap.shift, x.gap.Bytes, x.gap.Cause)
		} else {
			text = fmt.Appendln(text, s.start, s.end)
		}
	}
	_, err := list.Write(text)
	return err == nil
}

// afterCut is the index once the gap's line has taken the place of all from its start up to an offset.
func (x index) afterCut(gap Gap, upTo int64) index {
	var before, after []span
	for _, s := range x.spans {
		if s.start < gap.start {
			before = append(before, span{s.start, min(s.end, gap.start)})
		}
		if s.end > upTo {
			after = append(after, span{max(s.start, upTo) - upTo + gap.end, s.end - upTo + gap.end})
		}
	}
	return index{append(append(before, gap.span), after...), gap}
}

// lock keeps other writers and readers out. The list is the index's file, or nil if there is none.
func (w *Writer) lock() (list *os.File, unlock func()) {
	if w.foreign {
		w.forLock.await(func() bool { return tryLock(w.file, unix.LOCK_EX) })
		return nil, func() { tryLock(w.file, unix.LOCK_UN) }
	}
	list, err := os.OpenFile(IndexPath(w.file.Name()), os.O_RDWR|os.O_CREATE|os.O_APPEND|unix.O_NOFOLLOW, 0o600)
	if err != nil {
		return nil, func() {}
	}
	_ = list.Chmod(0o600) // the umask can only have made it stricter
	w.forLock.await(func() bool { return tryLock(list, unix.LOCK_EX) })
	return list, func() {
		tryLock(list, unix.LOCK_UN) // a child that has not yet called exec shares it
		list.Close()
	}
}

// tryLock is true also where there are no locks.
func tryLock(file *os.File, how int) bool {
	return !errors.Is(unix.Flock(int(file.Fd()), how|unix.LOCK_NB), unix.EWOULDBLOCK)
}

// patience waits for another process, which may be stopped, and must not hold the
// task up. Once it has waited in vain, it waits no more until the other is back.
type patience struct{ spent bool }

func (p *patience) await(ready func() bool) {
	for limit := time.Now().Add(time.Second); !ready(); time.Sleep(200 * time.Microsecond) {
		if p.spent || time.Now().After(limit) {
			p.spent = true
			return
		}
	}
	p.spent = false
}

// look shows a log that is not being cut. It does nothing if there is none.
func look(path string, see func(log *os.File, gap Gap)) {
	log, err := os.Open(path)
	if err != nil {
		return
	}
	defer log.Close()
	var gap Gap
	if list, err := os.Open(IndexPath(path)); err == nil {
		defer list.Close()
		new(patience).await(func() bool { return tryLock(list, unix.LOCK_SH) })
		gap = parseIndex(readAll(list), log).gap
	}
	see(log, gap)
}

// GapIn is what has been cut from a log.
func GapIn(path string) (gap Gap) {
	look(path, func(_ *os.File, g Gap) { gap = g })
	return gap
}

// End is the position of a log's end.
func End(path string) (position int64) {
	look(path, func(log *os.File, gap Gap) { position = gap.position(sizeOf(log)) })
	return position
}

// Latest is at most so many bytes of a log's end, and none from before a position or the gap.
func Latest(path string, from, most int64) (text string, gap Gap) {
	look(path, func(log *os.File, g Gap) {
		size := sizeOf(log)
		start := max(size-most, g.offset(from), g.end)
		text, gap = string(readAt(log, start, size-start)), g
	})
	return text, gap
}
