// Package legacy shares a machine with the older Python scheduler, through that
// tool's file.
//
// The file holds parallel JSON arrays with one element per GPU. It is locked
// with flock on the file itself, rewritten in place, and never created here.
// Take gpurun's own lock first. Then Open, read the Claims, Mirror gpurun's own
// and Close, all in one hold. Whatever is not understood is kept as it is.
package legacy

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

const maxFileBytes = 4 << 20

var (
	// ErrBusy means that another process kept the file's lock for the whole wait.
	ErrBusy = errors.New("the older scheduler's file is locked")
	// errReadOnly means that changes were dropped, because this user may only read the file.
	errReadOnly = errors.New("the older scheduler's file is read-only for this user")
)

// File is the locked file. A nil File acts as one with no GPUs.
type File struct {
	file     *os.File
	writable bool
	length   int
	table    table
}

// Open locks and reads the file, waiting at most wait for the lock. If there is
// no file it returns nil and no error.
func Open(path string, wait time.Duration) (*File, error) {
	// O_NONBLOCK, because a FIFO in the file's place would hang us.
	const flags = unix.O_NOFOLLOW | unix.O_NONBLOCK | unix.O_NOCTTY | unix.O_CLOEXEC
	fd, err := unix.Open(path, flags|unix.O_RDWR, 0)
	writable := err == nil
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, unix.EROFS) {
		fd, err = unix.Open(path, flags|unix.O_RDONLY, 0)
	}
	switch {
	case errors.Is(err, unix.ENOENT):
		return nil, nil
	case errors.Is(err, unix.ELOOP), errors.Is(err, unix.EISDIR), errors.Is(err, unix.ENXIO):
		return nil, foreign(path)
	case err != nil:
		return nil, fmt.Errorf("cannot open the older scheduler's file %s: %w", path, err)
	}
	f := &File{file: os.NewFile(uintptr(fd), path), writable: writable}
	if err := f.load(fd, wait); err != nil {
		f.unlock()
		return nil, err
	}
	return f, nil
}

func foreign(path string) error {
	return fmt.Errorf("the older scheduler's file %s is not a plain file with one name; remove it", path)
}

func (f *File) load(fd int, wait time.Duration) error {
	path := f.file.Name()
	var info unix.Stat_t
	if unix.Fstat(fd, &info) != nil || info.Mode&unix.S_IFMT != unix.S_IFREG || info.Nlink > 1 {
		return foreign(path)
	}
	if err := lock(fd, wait); err != nil {
		return fmt.Errorf("cannot lock %s: %w", path, err)
	}
	data, err := io.ReadAll(io.LimitReader(f.file, maxFileBytes+1))
	if err != nil {
		return err
	}
	f.length = len(data)
	if f.length > maxFileBytes {
		return fmt.Errorf("the older scheduler's file %s is over %d MiB; remove it", path, maxFileBytes>>20)
	}
	f.table, err = parse(data)
	if err != nil {
		return fmt.Errorf("the older scheduler's file %s is garbled (%w); repair or remove it", path, err)
	}
	return nil
}

// lock polls, because a blocking flock cannot be given a deadline.
func lock(fd int, wait time.Duration) error {
	for deadline := time.Now().Add(wait); ; time.Sleep(time.Millisecond) {
		if err := unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB); !errors.Is(err, unix.EWOULDBLOCK) {
			return err
		}
		if !time.Now().Before(deadline) {
			return ErrBusy
		}
	}
}

// Close writes the file if it has changed, and unlocks it.
func (f *File) Close() error {
	if f == nil || f.file == nil {
		return nil
	}
	defer f.unlock()
	if !f.table.changed {
		return nil
	}
	if err := f.save(); err != nil {
		return fmt.Errorf("cannot update %s: %w", f.file.Name(), err)
	}
	return nil
}

// unlock does not rely on closing: a child between fork and exec shares the lock.
func (f *File) unlock() {
	_ = unix.Flock(int(f.file.Fd()), unix.LOCK_UN)
	f.file.Close()
	f.file = nil
}

// save pads with spaces, so that the file is valid JSON after every step: a full
// disk fails before the old text is touched, and a crash leaves no stale tail.
func (f *File) save() error {
	if !f.writable {
		return errReadOnly
	}
	data, err := f.table.encode()
	if err != nil {
		return err
	}
	if len(data) > maxFileBytes {
		return fmt.Errorf("it would grow past %d MiB", maxFileBytes>>20)
	}
	if _, err := f.file.WriteAt(spaces(len(data)-f.length), int64(f.length)); err != nil {
		return err
	}
	if _, err := f.file.WriteAt(append(data, spaces(f.length-len(data))...), 0); err != nil {
		return err
	}
	return f.file.Truncate(int64(len(data)))
}

func spaces(count int) []byte { return bytes.Repeat([]byte(" "), max(count, 0)) }
