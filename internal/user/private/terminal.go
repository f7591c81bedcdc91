package private

import (
	"errors"
	"os"
	"sync"
	"time"

	"gpurun/internal/user/logfile"
)

const (
	// While the terminal is open, a log that has passed maxTerminalLog is cut to its ends.
	maxTerminalLog = 8 << 20
	terminalHead   = 64 << 10
	cutSize        = logfile.MaxTail

	pieceSize = 32 << 10
	floodSize = 256 << 10

	writeEvery = 100 * time.Millisecond
	floodEvery = time.Second // most of a flood would only be cut again
	stuckAfter = 2 * time.Second
)

// TerminalLog is the log of a job on a terminal. It is written from memory, apart
// from its callers, and what the disk has not taken in time is left out.
type TerminalLog struct {
	hurry chan struct{}

	mu      sync.Mutex
	pending []piece
	size    int           // of those
	lost    int           // bytes before them
	flood   bool          // the last write was large
	spare   []byte        // the memory of a piece that was dropped
	whole   bool          // it is cut only for lack of room
	written chan struct{} // closed when pending has been, or nil if the writer has taken that
	writing chan struct{} // likewise for what it has taken
	began   time.Time     // writing it; zero between writes
}

type piece struct {
	data []byte
	own  bool
}

// KeepTerminal starts the log of a job that is on a terminal. Without a home it keeps nothing.
func (s *Store) KeepTerminal(id int64) *TerminalLog {
	l := &TerminalLog{hurry: make(chan struct{}, 1), writing: make(chan struct{}), began: time.Now()}
	go l.run(func() *logfile.Writer {
		// An id comes round again when the pool's files were lost.
		if path := s.LogPath(id, 0); s.Has(id, logName) {
			if s.Unfinished(id) {
				return nil
			}
			_ = errors.Join(os.Rename(path, path+earlierSuffix), os.Remove(logfile.IndexPath(path))) // or it is added to
		}
		file, err := s.OpenLog(id, 0)
		if err != nil {
			return nil // the task runs without
		}
		return logfile.New(file)
	})
	return l
}

// Output adds some of the task's.
func (l *TerminalLog) Output(data []byte) { l.add(piece{data, false}) }

// Say adds one of gpurun's lines.
func (l *TerminalLog) Say(line string) { l.add(piece{[]byte(line + "\n"), true}) }

// KeepAll lets the log grow as far as its disk has room.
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

func (l *TerminalLog) run(open func() *logfile.Writer) {
	log := open()
	for {
		l.mu.Lock()
		close(l.writing)
		l.began = time.Time{}
		for due := false; !due; due = l.written != nil {
			l.mu.Unlock()
			<-l.hurry
			l.mu.Lock()
		}
		pieces, lost, whole := l.pending, l.lost, l.whole
		l.flood = l.size > floodSize
		l.pending, l.size, l.lost, l.writing, l.written, l.began = nil, 0, 0, l.written, nil, time.Now()
		l.mu.Unlock()
		log.Skip(int64(lost))
		for _, p := range pieces {
			if p.own {
				log.Say(p.data)
			} else {
				_, _ = log.Write(p.data) // it never fails
			}
		}
		if !whole && log.Size() > maxTerminalLog {
			_ = log.Cut(terminalHead, cutSize, logfile.ForTerminal) // or it is tried again after the next write
		}
	}
}
