// Package lockfile keeps a JSON file that many users update safely.
//
// The file lives in a directory that they can all write, beside a file named
// "lock". To change it, take the flock on "lock", read the file, write its
// successor under another name, rename that into place, and unlock. A crash
// leaves the old contents or the new, and readers need no lock. Nothing is
// synced to disk. Hold the lock only briefly, since nobody ever steals it.
package lockfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"gpurun/internal/sys/shareddir"
)

// MaxSize is the size in bytes past which a file is neither read nor written.
const MaxSize = 32 << 20

// File is a shared file. One goroutine may use it at a time.
type File struct {
	dir     *shareddir.Dir
	name    string
	pending *attempt
}

// Open prepares to use the named file in dir. A missing directory is created,
// usable by every user. The file itself appears with the first change.
func Open(dir, name string) (*File, error) {
	opened, err := shareddir.Open(dir)
	if err != nil {
		return nil, err
	}
	return &File{dir: opened, name: name}, nil
}

// Close closes the directory.
func (f *File) Close() error { return f.dir.Close() }

// Read returns the contents without taking the lock, or nil if there is no file.
func (f *File) Read() ([]byte, error) {
	data, err := f.dir.ReadFile(f.name, MaxSize)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return data, err
}

// Transform calls change under the lock, and stores what it returns. If change
// fails, nothing is stored. It gets nil when there is no file; a link or
// anything else in the file's place is first renamed to NAME.bad.
//
// If the lock is not had within wait, the error is a [*BusyError].
func (f *File) Transform(wait time.Duration, change func(old []byte) ([]byte, error)) error {
	lock, err := f.lock(wait)
	if err != nil {
		return err
	}
	defer lock.Close()

	old, err := f.Read()
	if errors.Is(err, shareddir.ErrForeign) || errors.Is(err, fs.ErrPermission) {
		_, err = f.dir.SetAside(f.name)
	}
	if err != nil {
		return err
	}
	next, err := change(old)
	switch {
	case err != nil:
		return err
	case old != nil && bytes.Equal(next, old):
		return nil
	case len(next) > MaxSize:
		return fmt.Errorf("%s would have %d bytes, and the limit is %d", f.dir.Path(f.name), len(next), MaxSize)
	case !f.current(lock):
		return fmt.Errorf("%s was removed while it was locked; try again", f.dir.Path(lockName))
	}
	return f.dir.Replace(f.name, next)
}

// Update is [File.Transform] for a value that encoding/json can store. With no
// file, change gets the zero value.
//
// If *T is both a [json.Marshaler] and a [json.Unmarshaler], its methods are
// called directly, which keeps encoding/json's checks and reflection out of the
// time under the lock. UnmarshalJSON then gets the file as it is, valid or not.
func Update[T any](f *File, wait time.Duration, change func(*T) error) error {
	return f.Transform(wait, func(old []byte) ([]byte, error) {
		value := new(T)
		codec, ok := any(value).(jsonCodec)
		if !ok {
			codec = reflected{value}
		}
		if old != nil {
			if err := codec.UnmarshalJSON(old); err != nil {
				return nil, fmt.Errorf("%s: %w", f.dir.Path(f.name), err)
			}
		}
		if err := change(value); err != nil {
			return nil, err
		}
		return codec.MarshalJSON()
	})
}

type jsonCodec interface {
	json.Marshaler
	json.Unmarshaler
}

type reflected struct{ value any }

func (r reflected) MarshalJSON() ([]byte, error)    { return json.Marshal(r.value) }
func (r reflected) UnmarshalJSON(data []byte) error { return json.Unmarshal(data, r.value) }
