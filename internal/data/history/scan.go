package history

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"

	"gpurun/internal/sys/shareddir"
)

const (
	chunkBytes = 64 << 10
	tailBytes  = 1 << 20 // a few thousand jobs
	allBytes   = 2 * foreignBytes
)

// A snapshot is the history's files, each as long as it was when first opened. So every pass
// over it meets the same lines. Archives are opened only when a pass gets that far.
type snapshot struct {
	dir      *shareddir.Dir
	parts    []part // newest first
	unopened []string
	listed   bool // the archives have been
}

type part struct {
	file *os.File
	info fs.FileInfo
	size int64
}

func newSnapshot(dir *shareddir.Dir) *snapshot {
	return &snapshot{dir: dir, unopened: []string{currentName}}
}

func (s *snapshot) close() {
	for _, p := range s.parts {
		p.file.Close()
	}
}

// has opens files until there is a part with this index, or none is left.
func (s *snapshot) has(index int) (bool, error) {
	for index >= len(s.parts) {
		if len(s.unopened) == 0 && !s.listed {
			numbers, err := archives(s.dir)
			if err != nil {
				return false, err
			}
			s.listed = true
			for _, number := range numbers[:min(len(numbers), maxArchives)] {
				s.unopened = append(s.unopened, archiveName(number))
			}
		}
		if len(s.unopened) == 0 {
			return false, nil
		}
		if err := s.add(s.unopened[0]); err != nil {
			return false, err
		}
		s.unopened = s.unopened[1:]
	}
	return true, nil
}

func (s *snapshot) add(name string) error {
	file, size, err := open(s.dir, name, os.O_RDONLY)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) || errors.Is(err, shareddir.ErrForeign) {
		return nil
	}
	if err != nil {
		return err
	}
	// The current file may have become an archive while we read it.
	info, err := file.Stat()
	if err != nil || slices.ContainsFunc(s.parts, func(p part) bool { return os.SameFile(p.info, info) }) {
		file.Close()
		return err
	}
	s.parts = append(s.parts, part{file, info, size})
	return nil
}

// each shows visit the parts, newest first.
func (s *snapshot) each(visit func(part) (more bool, err error)) error {
	for i := 0; ; i++ {
		found, err := s.has(i)
		if !found {
			return err
		}
		more, err := visit(s.parts[i])
		if err != nil || !more {
			return err
		}
	}
}

// within reports whether the whole history has no more than so many bytes.
func (s *snapshot) within(budget int64) bool {
	err := s.each(func(p part) (bool, error) {
		budget -= p.size
		return budget >= 0, nil
	})
	return err == nil && budget >= 0
}

// A place is where a line is in a snapshot.
type place struct {
	offset     int64
	part, size int32
}

// scan walks the history from its newest line back, for at most budget bytes.
func (s *snapshot) scan(budget int64, visit func(line []byte, at place) (more bool)) error {
	scanner := scanner{visit: visit, budget: budget}
	return s.each(func(p part) (bool, error) {
		err := scanner.lines(p.file, p.size)
		scanner.part++
		return scanner.budget > 0, err
	})
}

// backward is scan for one who will not come back to a line.
func (s *snapshot) backward(budget int64, visit func(line []byte) (more bool)) error {
	return s.scan(budget, func(line []byte, _ place) bool { return visit(line) })
}

// forward walks the history from its oldest line on.
func (s *snapshot) forward(visit func(line []byte) (more bool)) error {
	var texts []io.Reader
	budget := int64(allBytes)
	err := s.each(func(p part) (bool, error) {
		size := min(p.size, budget)
		budget -= size
		texts = append(texts, strings.NewReader("\n"), io.NewSectionReader(p.file, p.size-size, size))
		return budget > 0, nil
	})
	slices.Reverse(texts)
	lines := bufio.NewReaderSize(io.MultiReader(texts...), maxLineBytes)
	for err == nil {
		var line []byte
		line, _, err = lines.ReadLine() // the pieces of a longer line do not decode
		if errors.Is(err, io.EOF) || len(line) > 0 && !visit(dropTornStart(line)) {
			return nil
		}
	}
	return err
}

// scanner walks a file from its last line back.
type scanner struct {
	visit  func(line []byte, at place) (more bool) // must not keep line
	budget int64                                   // bytes that may still be read
	part   int32
}

func (s *scanner) lines(file io.ReaderAt, end int64) error {
	var chunk, partial []byte // partial is the end of a line whose start is still unread
	var starts []int
	for end > 0 && s.budget > 0 {
		size := int(min(end, chunkBytes))
		end -= int64(size)
		s.budget -= int64(size)
		chunk = append(slices.Grow(chunk[:0], size+len(partial))[:size], partial...)
		if _, err := file.ReadAt(chunk[:size], end); errors.Is(err, io.EOF) {
			return nil // somebody has emptied it
		} else if err != nil {
			return err
		}
		starts = starts[:0]
		if end == 0 {
			starts = append(starts, 0)
		}
		starts = appendLineStarts(starts, chunk)
		stop := len(chunk)
		for _, start := range slices.Backward(starts) {
			line := dropTornStart(chunk[start:stop])
			at := place{offset: end + int64(stop-len(line)), part: s.part, size: int32(len(line))}
			if len(line) > 0 && !s.visit(line, at) {
				s.budget = 0
				return nil
			}
			stop = max(start-1, 0)
		}
		partial = append(partial[:0], chunk[:min(stop, maxLineBytes)]...)
	}
	return nil
}

// appendLineStarts adds the offset after each newline.
func appendLineStarts(starts []int, text []byte) []int {
	for at := 0; ; {
		length := bytes.IndexByte(text[at:], '\n')
		if length < 0 {
			return starts
		}
		at += length + 1
		starts = append(starts, at)
	}
}
