package private

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"gpurun/internal/sys/atomicfile"

	"golang.org/x/sys/unix"
)

func (s *Store) path(id int64, name string) (string, error) {
	if _, err := s.place(); err != nil {
		return "", err
	}
	if !filepath.IsLocal(name) {
		return "", fmt.Errorf("%q is not a name inside the directory of job %d", name, id)
	}
	return filepath.Join(s.Dir(id), name), nil
}

// Write replaces one of a job's files in one step, and makes the directory if it
// is missing. A durable file survives a power cut from the moment Write returns.
func (s *Store) Write(id int64, name string, data []byte, durable bool) error {
	path, err := s.path(id, name)
	if err != nil {
		return err
	}
	err = atomicfile.Write(path, data, fileMode, durable)
	if errors.Is(err, fs.ErrNotExist) {
		err = makeDirs(filepath.Dir(path))
		if err == nil {
			err = atomicfile.Write(path, data, fileMode, durable)
		}
	}
	if err == nil && durable {
		return s.syncParents(path)
	}
	return err
}

// syncParents does not ask which directories are new: Make, or another process,
// may have made them a moment ago.
func (s *Store) syncParents(path string) error {
	p, err := s.place()
	for err == nil && path != p.anchor && path != "/" {
		path = filepath.Dir(path)
		err = syncDir(path)
	}
	return err
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err == nil {
		err = dir.Sync()
		dir.Close()
	}
	// Some file systems cannot sync a directory, and a common area may be unreadable.
	if errors.Is(err, unix.EINVAL) || errors.Is(err, errors.ErrUnsupported) || errors.Is(err, fs.ErrPermission) {
		return nil
	}
	return err
}

// Read returns one of a job's files.
func (s *Store) Read(id int64, name string) ([]byte, error) {
	path, err := s.path(id, name)
	if err != nil {
		return nil, err
	}
	return os.ReadFile(path)
}

// Remove removes one of a job's files. One that is already gone is no error.
func (s *Store) Remove(id int64, name string) error {
	path, err := s.path(id, name)
	if err != nil {
		return err
	}
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Has reports whether a job has this file.
func (s *Store) Has(id int64, name string) bool {
	path, err := s.path(id, name)
	if err == nil {
		_, err = os.Lstat(path)
	}
	return err == nil
}
