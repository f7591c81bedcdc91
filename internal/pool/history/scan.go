package history

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"

	"gpurun/internal/sys/shareddir"
)

const (
	chunkBytes = 64 << 10
	tailBytes  = 1 << 20 // a few thousand jobs
	allBytes   = 2 * foreignBytes
)

// scanner walks the history from its newest line back.
type scanner struct {
	visit  func(line []byte) (more bool) // must not keep line
	budget int64                         // bytes that may still be read
	seen   []fs.FileInfo
}

func scan(dir *shareddir.Dir, budget int64, visit func(line []byte) (more bool)) error {
	s := scanner{visit: visit, budget: budget}
	if err := s.file(dir, currentName); err != nil || s.budget <= 0 {
		return err
	}
	numbers, err := archives(dir)
	for _, number := range numbers[:min(len(numbers), maxArchives)] {
		if err != nil || s.budget <= 0 {
			break
		}
		err = s.file(dir, archiveName(number))
	}
	return err
}

func (s *scanner) file(dir *shareddir.Dir, name string) error {
	file, size, err := open(dir, name, os.O_RDONLY)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) || errors.Is(err, shareddir.ErrForeign) {
		return nil
	}
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	// The current file may have become an archive while we read it.
	if slices.ContainsFunc(s.seen, func(seen fs.FileInfo) bool { return os.SameFile(seen, info) }) {
		return nil
	}
	s.seen = append(s.seen, info)
	return s.lines(file, size)
}

func (s *scanner) lines(file io.ReaderAt, end int64) error {
	var chunk, partial []byte // partial is the end of a line whose start is still unread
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
		lines := bytes.Split(chunk, []byte("\n"))
		if end > 0 {
			partial = append(partial[:0], lines[0][:min(len(lines[0]), maxLineBytes)]...)
			lines = lines[1:]
		}
		for _, line := range slices.Backward(lines) {
			if len(line) > 0 && !s.visit(dropTornStart(line)) {
				s.budget = 0
				return nil
			}
		}
	}
	return nil
}
