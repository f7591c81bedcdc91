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

// scanner walks the history from its newest line back.
type scanner struct {
	visit  func(line []byte) (more bool) // must not keep line
	budget int64                         // bytes that may still be read
}

func scan(dir *shareddir.Dir, budget int64, visit func(line []byte) (more bool)) error {
	s := scanner{visit: visit, budget: budget}
	return eachFile(dir, func(file *os.File, size int64) (bool, error) {
		defer file.Close()
		err := s.lines(file, size)
		return s.budget > 0, err
	})
}

// scanForward walks the history from its oldest line on.
func scanForward(dir *shareddir.Dir, visit func(line []byte) (more bool)) error {
	var files []*os.File
	var texts []io.Reader
	budget := int64(allBytes)
	err := eachFile(dir, func(file *os.File, size int64) (bool, error) {
		part := min(size, budget)
		files, budget = append(files, file), budget-part
		texts = slices.Insert[[]io.Reader, io.Reader](texts, 0, io.NewSectionReader(file, size-part, part), strings.NewReader("\n"))
		return budget > 0, nil
	})
	for _, file := range files {
		defer file.Close()
	}
	for lines := bufio.NewReaderSize(io.MultiReader(texts...), maxLineBytes); err == nil; {
		var line []byte
		// The pieces of a longer line do not decode.
		if line, _, err = lines.ReadLine(); errors.Is(err, io.EOF) || len(line) > 0 && !visit(dropTornStart(line)) {
			return nil
		}
	}
	return err
}

// eachFile opens the history's files, newest first. visit must close them.
func eachFile(dir *shareddir.Dir, visit func(file *os.File, size int64) (more bool, err error)) error {
	var seen []fs.FileInfo
	one := func(name string) (more bool, err error) {
		file, size, err := open(dir, name, os.O_RDONLY)
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) || errors.Is(err, shareddir.ErrForeign) {
			return true, nil
		}
		if err != nil {
			return false, err
		}
		// The current file may have become an archive while we read it.
		info, err := file.Stat()
		if err != nil || slices.ContainsFunc(seen, func(other fs.FileInfo) bool { return os.SameFile(other, info) }) {
			file.Close()
			return true, err
		}
		seen = append(seen, info)
		return visit(file, size)
	}
	more, err := one(currentName)
	if err != nil || !more {
		return err
	}
	numbers, err := archives(dir)
	for _, number := range numbers[:min(len(numbers), maxArchives)] {
		if err != nil || !more {
			break
		}
		more, err = one(archiveName(number))
	}
	return err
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
