// Package logfile writes and reads the files that a task's output goes to.
//
// A log is a plain file that is only appended to, until it takes room that other
// work needs (room.go). Then it is cut: its beginning and its latest output stay,
// with one line between them that marks the gap. The cut is made in place, so it
// needs no free space, and a `tail -f` keeps no old file alive.
//
// An index beside the log says where gpurun's own lines and the gap are (index.go).
// Whoever adds such a line or cuts the log holds a flock on the index, and readers
// share it. Output is appended without it. A writer that is killed in the middle of
// a cut leaves both ends in the file.
//
// A position counts the bytes of a log as if it had never been cut, so it stays
// good across cuts. An offset is a place in the file as it is now.
package logfile

import (
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
)

const (
	prefix = "gpurun: " // of the lines that this package adds

	// pieceSize is what a pipe holds, and the most that is written between two looks at the disk.
	pieceSize = 64 << 10
)

// A Writer appends to a log. It is safe for concurrent use, and several processes
// may each have one for the same file. A nil one drops everything.
type Writer struct {
	mu      sync.Mutex
	file    *os.File
	missing int64        // bytes that were not written, and that the log does not yet tell of
	warn    func(string) // if set, hears of the first loss
	room    room

	// The file of --log is the user's own. It gets no index, so its gap is only remembered.
	foreign bool
	gap     Gap
	base    int64 // what it held already is never cut

	forLock, forCopy patience
}

// New takes over a job's log, which is open for reading and appending.
func New(file *os.File) *Writer {
	return &Writer{file: file, room: room{measure: measureDisk}}
}

// Write adds some of the task's output. It never fails, since a full disk must not stop the task.
func (w *Writer) Write(data []byte) (int, error) {
	if w == nil {
		return len(data), nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for piece := range slices.Chunk(data, pieceSize) {
		w.write(piece)
	}
	return len(data), nil
}

func (w *Writer) write(piece []byte) {
	if w.room.due(len(piece)) {
		w.keepRoom(false)
	}
	rest, err := w.append(piece)
	if outOfRoom(err) && w.keepRoom(true) {
		rest, err = w.append(rest)
	}
	if err != nil {
		w.missing += int64(len(rest))
		w.warnOnce(err.Error())
	}
}

func (w *Writer) append(piece []byte) (rest []byte, err error) {
	if w.room.barred != nil {
		return piece, w.room.barred
	}
	if err := w.markMissing(); err != nil {
		return piece, err
	}
	n, err := w.file.Write(piece)
	return piece[n:], err
}

func (w *Writer) markMissing() error {
	if w.missing == 0 {
		return nil
	}
	err := w.say(fmt.Appendf(nil, "%swarning: %d bytes of output could not be written here\n", prefix, w.missing))
	if err == nil {
		w.missing = 0
	}
	return err
}

func (w *Writer) warnOnce(words string) {
	if w.warn != nil {
		w.warn(words)
		w.warn = nil
	}
}

// Drain writes all that comes through a pipe, until nobody has it open for writing.
func (w *Writer) Drain(pipe io.Reader) {
	// The wrapper hides a file's own WriteTo, which would not use the buffer.
	_, _ = io.CopyBuffer(w, struct{ io.Reader }{pipe}, make([]byte, pieceSize)) // nothing more can be read after an error
	w.Skip(0)
}

// Skip says in the log that so many bytes of output are left out here.
func (w *Writer) Skip(bytes int64) {
	if w == nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.missing += bytes
	_ = w.markMissing() // or the next write does
}

// Say adds one of gpurun's lines, on a new line wherever the task has left off.
// Nobody is told if it cannot be written.
func (w *Writer) Say(line []byte) {
	if w == nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	_ = w.markMissing()
	if outOfRoom(w.say(line)) && w.keepRoom(true) {
		_ = w.say(line)
	}
}

func (w *Writer) say(line []byte) error {
	list, unlock := w.lock()
	defer unlock()
	if midLine(w.file, sizeOf(w.file)) {
		line = append([]byte{'\n'}, line...)
	}
	n, err := w.file.Write(line)
	if n > 0 && list != nil {
		end, _ := w.file.Seek(0, io.SeekCurrent) // a file can always tell
		fmt.Fprintln(list, end-int64(n), end)
	}
	return err
}

// Size is how much the file holds.
func (w *Writer) Size() int64 {
	if w == nil {
		return 0
	}
	return sizeOf(w.file)
}

// Close closes the file.
func (w *Writer) Close() error {
	if w == nil {
		return nil
	}
	w.Skip(0)
	return w.file.Close()
}

// sizeOf is 0 for what is no regular file.
func sizeOf(file *os.File) int64 {
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return 0
	}
	return info.Size()
}

// readAt returns as much as can be read.
func readAt(file *os.File, offset, size int64) []byte {
	data := make([]byte, max(size, 0))
	n, _ := file.ReadAt(data, offset)
	return data[:n]
}

// midLine reports whether the byte before an offset is known not to end a line.
func midLine(file *os.File, offset int64) bool {
	last := readAt(file, offset-1, 1)
	return len(last) == 1 && last[0] != '\n'
}
