package history

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"gpurun/internal/sys/shareddir"
)

const currentName = "history.jsonl"

// Append adds a record. It waits for no other process.
func Append(dir *shareddir.Dir, r Line) error {
	if err := appendWithin(dir, r, limits{fileBytes: fileBytes, keptBytes: keptBytes}); err != nil {
		return fmt.Errorf("cannot add job %d to the history: %w", r.ID, err)
	}
	return nil
}

func appendWithin(dir *shareddir.Dir, r Line, limit limits) error {
	file, size, err := openCurrent(dir)
	if err != nil {
		return err
	}
	line := encode(append(make([]byte, 0, 1024), '\n'), r)
	if !endsTorn(file, size) {
		line = line[1:]
	}
	_, err = file.Write(line)
	if err == nil && size+int64(len(line)) >= limit.fileBytes {
		// The record is safe, and the next appender tries again.
		_ = rotate(dir, file, limit)
	}
	return errors.Join(err, file.Close())
}

// openCurrent opens the file for appending, and replaces whatever else has its name.
func openCurrent(dir *shareddir.Dir) (*os.File, int64, error) {
	const flag = os.O_RDWR | os.O_APPEND | os.O_CREATE
	file, size, err := open(dir, currentName, flag)
	switch {
	case errors.Is(err, shareddir.ErrForeign):
		_, _ = dir.SetAside(currentName) // if this fails, so does the next open
	case errors.Is(err, fs.ErrPermission):
		archiveUnwritable(dir)
	default:
		return file, size, err
	}
	return open(dir, currentName, flag)
}

func open(dir *shareddir.Dir, name string, flag int) (*os.File, int64, error) {
	file, err := dir.OpenFile(name, flag)
	if err != nil {
		return nil, 0, err
	}
	size, err := file.Seek(0, io.SeekEnd)
	if err == nil && size > foreignBytes {
		err = fmt.Errorf("%s has %d bytes: %w", file.Name(), size, shareddir.ErrForeign)
	}
	if err != nil {
		file.Close()
		return nil, 0, err
	}
	return file, size, nil
}

func endsTorn(file *os.File, size int64) bool {
	if size == 0 {
		return false
	}
	var last [1]byte
	_, err := file.ReadAt(last[:], size-1)
	return err != nil || last[0] != '\n'
}
