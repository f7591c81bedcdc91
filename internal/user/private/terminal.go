package private

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/sys/atomicfile"
)

const (
	// A terminal's log that has passed maxTerminalLog is replaced by one of exactly
	// cutSize, which is how a follower knows where to go on.
	maxTerminalLog = 8 << 20
	cutSize        = maxTerminalLog / 2
	pieceSize      = 32 << 10

	writeEvery = 100 * time.Millisecond
	floodEvery = time.Second // most of a flood would only be cut again
	stuckAfter = 2 * time.Second
)

// TerminalLog is the log of a job on a terminal. It is written from memory, apart
// from its callers, and what the disk has not taken in time is left out.
type TerminalLog struct {
	prefix string // of gpurun's lines
	hurry  chan struct{}

	mu      sync.Mutex
	pending []piece
	size    int           // of those
	lost    int           // bytes before them
	flood   bool          // the last write was large
	spare   []byte        // the memory of a piece that was dropped
	whole   bool          // nothing more is cut
	written chan struct{} // closed when pending has been, or nil if the writer has taken that
	writing chan struct{} // likewise for what it has taken
	began   time.Time     // writing it; zero between writes
}

type piece struct {
	data []byte
	own  bool
}

// KeepTerminal starts the log of a job that is on a terminal. Without a home it keeps nothing.
func (s *Store) KeepTerminal(id int64, prefix string) *TerminalLog {
	l := &TerminalLog{prefix: prefix, hurry: make(chan struct{}, 1), writing: make(chan struct{}), began: time.Now()}
	go l.run(func() *os.File {
		// An id comes round again when the pool's files were lost.
		if path := s.LogPath(id, 0); s.Has(id, logName) {
			if s.Pending(id) {
				return nil
			}
			_ = errors.Join(os.Rename(path, path+".earlier"), os.Remove(ownPath(path))) // or it is added to
		}
		file, _ := s.OpenLog(id, 0) // the task runs without
		return file
	})
	return l
}

// Output adds some of the task's.
func (l *TerminalLog) Output(data []byte) { l.add(piece{data, false}) }

// Say adds one of gpurun's lines.
func (l *TerminalLog) Say(line string) { l.add(piece{[]byte(line + "\n"), true}) }

// KeepAll ends the cutting.
func (l *TerminalLog) KeepAll() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.whole = true
}

func (l *TerminalLog) add(p piece) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.whole && l.size+len(p.data) > cutSize {
		l.mu.Unlock()
		l.Flush(stuckAfter)
		l.mu.Lock()
	}
	if n := len(l.pending) - 1; n >= 0 && !p.own && !l.pending[n].own && len(l.pending[n].data) < pieceSize {
		l.pending[n].data = append(l.pending[n].data, p.data...)
	} else {
		l.pending, l.spare = append(l.pending, piece{append(l.spare[:0], p.data...), p.own}), nil
	}
	l.size += len(p.data)
	for l.size-len(l.pending[0].data) > cutSize {
		l.size, l.lost = l.size-len(l.pending[0].data), l.lost+len(l.pending[0].data)
		l.spare, l.pending[0], l.pending = l.pending[0].data, piece{}, l.pending[1:]
	}
	if l.written == nil {
		l.written = make(chan struct{})
		delay := writeEvery
		if l.flood && !l.whole {
			delay = floodEvery
		}
		time.AfterFunc(delay, l.wake)
	}
}

func (l *TerminalLog) wake() {
	select {
	case l.hurry <- struct{}{}:
	default:
	}
}

// Flush reports whether all so far is written in time. The time for which the
// disk has already been silent counts, so one that hangs is waited for only once.
func (l *TerminalLog) Flush(patience time.Duration) bool {
	l.mu.Lock()
	done := l.writing
	if l.written != nil {
		done = l.written
		l.wake()
	}
	if !l.began.IsZero() {
		patience = min(patience, stuckAfter-time.Since(l.began))
	}
	l.mu.Unlock()
	select {
	case <-done:
		return true
	case <-time.After(patience):
		return false
	}
}

func (l *TerminalLog) run(open func() *os.File) {
	file, lost := open(), 0
	for {
		l.mu.Lock()
		close(l.writing)
		l.began = time.Time{}
		for due := false; !due; due = l.written != nil {
			l.mu.Unlock()
			<-l.hurry
			l.mu.Lock()
		}
		pieces, whole := l.pending, l.whole
		lost, l.flood = lost+l.lost, l.size > blockSize
		l.pending, l.size, l.lost, l.writing, l.written, l.began = nil, 0, 0, l.written, nil, time.Now()
		l.mu.Unlock()
		if file == nil {
			continue
		}
		lost = l.write(file, pieces, lost)
		if size, _ := file.Seek(0, io.SeekEnd); size > maxTerminalLog && !whole {
			file = l.cut(file, size)
		}
	}
}

// write returns how much is missing that the log does not yet tell of.
func (l *TerminalLog) write(file *os.File, pieces []piece, lost int) int {
	if lost > 0 && WriteOwn(file, fmt.Appendf(nil, "%swarning: %d bytes of output could not be written here\n", l.prefix, lost)) == nil {
		lost = 0
	}
	for _, p := range pieces {
		if p.own {
			_ = WriteOwn(file, p.data) // there is nobody else to tell
		} else {
			n, _ := file.Write(p.data)
			lost += len(p.data) - n
		}
	}
	return lost
}

// cut replaces the log by its end, and returns the file to go on with.
func (l *TerminalLog) cut(old *os.File, size int64) *os.File {
	path := old.Name()
	notice := fmt.Sprintf("%searlier output was cut here, since a terminal's log is kept under %d MiB; -d and --log keep everything\n", l.prefix, maxTerminalLog>>20)
	from := size - cutSize + int64(len(notice))
	own, err := create(ownPath(path), os.O_RDWR)
	if err != nil {
		return old
	}
	defer own.Close()
	next, err := create(path+".cut", os.O_WRONLY|os.O_TRUNC)
	if err != nil {
		return old
	}
	defer os.Remove(next.Name())
	_, noticeErr := next.WriteString(notice)
	_, err = io.Copy(next, io.NewSectionReader(old, from, size-from))
	_ = unix.Flock(int(own.Fd()), unix.LOCK_EX) // as in WriteOwn
	if errors.Join(noticeErr, err, next.Close()) != nil || os.Rename(next.Name(), path) != nil {
		return old
	}
	list, shift := fmt.Appendln(nil, 0, len(notice)), size-cutSize
	for _, s := range readSpans(own) {
		if s.end > from {
			list = fmt.Appendln(list, max(s.start, from)-shift, s.end-shift)
		}
	}
	if atomicfile.Write(own.Name(), list, fileMode, false) != nil {
		os.Remove(own.Name()) // a wrong list would hide some of the task's output
	}
	old.Close()
	file, _ := create(path, os.O_RDWR|os.O_APPEND) // or nothing more is kept
	return file
}
