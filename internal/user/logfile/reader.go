package logfile

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

const blockSize = 256 << 10

// A reader keeps its place in a log that grows and is cut. One that a cut overtakes
// goes on at the gap's line.
type reader struct {
	path   string
	own    *ownLines            // to be left out
	passed func(position int64) // if set, hears how far the output has got

	file, list   *os.File
	listed       string // the text that index was parsed from
	index        index
	offset, size int64
	buffer       []byte
	midLine      bool // its output is
}

// open reports whether the log exists yet.
func (r *reader) open() (bool, error) {
	if r.file != nil {
		return true, nil
	}
	file, err := os.Open(r.path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	r.file = file
	return err == nil, err
}

// hold keeps cuts off, and brings the reader up to date with those so far.
func (r *reader) hold() (release func()) {
	r.findIndex()
	old, release := r.index.gap, func() {}
	if list := r.list; list != nil {
		_ = unix.Flock(int(list.Fd()), unix.LOCK_SH) // without locks, one of gpurun's lines may be shown
		release = func() { tryLock(list, unix.LOCK_UN) }
		if text := readAll(list); text != r.listed {
			r.listed, r.index = text, parseIndex(text, r.file)
		}
	}
	size := sizeOf(r.file)
	switch gap := r.index.gap; {
	case gap != old && gap.Bytes > old.Bytes:
		r.offset = min(gap.offset(old.position(r.offset)), size)
	case gap != old || size < r.size:
		r.offset, r.index.gap = 0, gap.in(r.file) // it has been emptied, as by a task's "> /dev/stdout" under Slurm
	}
	r.size = size
	return release
}

// findIndex reports whether the index has just appeared.
func (r *reader) findIndex() bool {
	if r.list != nil || replaced(r.file) {
		return false
	}
	r.list, _ = os.Open(IndexPath(r.path)) // a log may have none
	return r.list != nil
}

// copyTo copies what is there now.
func (r *reader) copyTo(out io.Writer) error {
	if exists, err := r.open(); !exists {
		return err
	}
	gone := replaced(r.file) // first, so that the file is known to be complete
	if err := r.copyRest(out); err != nil || !gone {
		return err
	}
	r.close()
	*r = reader{path: r.path, own: r.own, passed: r.passed}
	return r.copyTo(out)
}

// replaced reports whether another file has taken this one's name.
func replaced(file *os.File) bool {
	ours, ourErr := file.Stat()
	named, err := os.Stat(file.Name())
	return ourErr == nil && err == nil && !os.SameFile(ours, named)
}

func (r *reader) copyRest(out io.Writer) error {
	for end := int64(-1); ; {
		data, err := r.next()
		if len(data) == 0 {
			return err
		}
		gap := r.index.gap
		if end < 0 {
			end = gap.position(r.size) // or a task that prints without end would keep us here
		}
		shown := r.own.without(r.index, data, r.offset)
		if r.own == nil && r.midLine && gap.Bytes > 0 && r.offset == gap.start && data[0] != '\n' {
			shown = append([]byte{'\n'}, shown...)
		}
		if _, err := out.Write(shown); err != nil {
			return err
		}
		r.offset, r.midLine = r.offset+int64(len(data)), !bytes.HasSuffix(data, []byte{'\n'})
		if r.passed != nil {
			r.passed(gap.position(r.offset))
		}
		if gap.position(r.offset) >= end {
			return nil
		}
	}
}

// next reads a block at the offset. The lock is not kept while that is passed on, which may take for ever.
func (r *reader) next() ([]byte, error) {
	before := *r
	release := r.hold()
	want := int(min(max(r.size-r.offset, 0), blockSize))
	if len(r.buffer) < want {
		r.buffer = make([]byte, min(2*want, blockSize))
	}
	n, err := r.file.ReadAt(r.buffer[:want], r.offset)
	release()
	if r.findIndex() { // the first cut may have made it, just as we read
		r.offset, r.size = before.offset, before.size
		return r.next()
	}
	if errors.Is(err, io.EOF) {
		err = nil // it has been emptied meanwhile
	}
	return r.buffer[:n], err
}

func (r *reader) close() {
	r.file.Close()
	r.list.Close()
}
