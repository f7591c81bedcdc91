package logfile

import (
	"bytes"
	"errors"
	"io"
)

// View is a part of a log.
type View struct {
	Path string
	Last *int // only so many lines of what is there already, each as it was last drawn

	// TaskOnly leaves out gpurun's lines. In a log that has no list of them, they begin with Prefix.
	TaskOnly bool
	Prefix   string
}

// Follow copies the log to out as it grows. The log need not exist yet. Once done
// is closed, Follow copies the rest and returns.
func (v View) Follow(out io.Writer, done <-chan struct{}) error {
	log := &reader{path: v.Path}
	defer log.close()
	if v.TaskOnly {
		log.own = &ownLines{prefix: v.Prefix}
	}
	if v.Last != nil {
		lines := &lastDrawn{out: out}
		if err := errors.Join(log.skipToLast(*v.Last), log.copyTo(lines), lines.flush()); err != nil {
			return err
		}
	}
	changes := newWatcher()
	defer changes.close()
	return log.follow(out, done, changes, followPoll)
}

// skipToLast reads backwards, so that a long log costs no more than a short one.
func (r *reader) skipToLast(lines int) error {
	if exists, err := r.open(); !exists {
		return err
	}
	defer r.hold()()
	r.offset = r.size
	if lines == 0 {
		return nil
	}
	buffer := make([]byte, blockSize)
	for end := r.size - 1; end > 0; { // a final newline begins no line
		start := max(end-blockSize, 0)
		block := buffer[:end-start]
		if _, err := r.file.ReadAt(block, start); err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		for bytes.IndexByte(block, '\n') >= 0 { // many times faster than the search from the end
			block = block[:bytes.LastIndexByte(block, '\n')]
			r.offset = start + int64(len(block)) + 1
			if r.own.beginsTaskLine(r.file, r.index, r.offset) {
				lines--
			}
			if lines == 0 {
				return nil
			}
		}
		end = start
	}
	r.offset = 0
	return nil
}

// lastDrawn leaves out of each line what a carriage return has had drawn over.
type lastDrawn struct {
	out  io.Writer
	line []byte
}

func (d *lastDrawn) Write(data []byte) (int, error) {
	var ended []byte
	for part := range bytes.Lines(data) {
		d.line = append(d.line, part...)
		if text := bytes.TrimRight(d.line, "\r\n"); bytes.IndexByte(text, '\r') >= 0 {
			d.line = append(d.line[:0], d.line[bytes.LastIndexByte(text, '\r')+1:]...)
		}
		if part[len(part)-1] == '\n' || len(d.line) > blockSize {
			ended, d.line = append(ended, d.line...), d.line[:0]
		}
	}
	_, err := d.out.Write(ended)
	return len(data), err
}

func (d *lastDrawn) flush() error {
	_, err := d.out.Write(d.line)
	return err
}
