// Package private keeps a user's own job directories: specs, records and logs.
//
// They lie in $XDG_STATE_HOME/gpurun/HOST-HASH/ID, with modes 0700 and 0600. The
// hash covers the host name, the machine id and the pool's path, so hosts that
// share a home never collide. Files are replaced by rename, and a job's directory
// loses its name before it is emptied, so nobody meets half of either.
package private

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	dirMode  = 0o700
	fileMode = 0o600
)

// Store is one user's job directories for one pool. It is safe for concurrent use.
type Store struct {
	place func() (place, error)
}

// Open touches no disk. Trouble with the home is reported by the methods.
func Open(poolPath string) *Store {
	if absolute, err := filepath.Abs(poolPath); err == nil {
		poolPath = absolute
	}
	who := account{uid: os.Geteuid(), stateHome: os.Getenv("XDG_STATE_HOME"), home: os.Getenv("HOME"), passwdHome: passwdHome}
	return &Store{place: sync.OnceValues(func() (place, error) { return who.locate(poolPath) })}
}

// At is the store that Root has named.
func At(root string) *Store {
	return &Store{place: func() (place, error) { return place{root: root, anchor: filepath.Dir(root)}, nil }}
}

// Root is the directory of the jobs' directories.
func (s *Store) Root() (string, error) {
	p, err := s.place()
	return p.root, err
}

// Doubt makes sure that the home answers. If it does not, the store is from then on
// like that of a user without one. It must come before any concurrent use.
func (s *Store) Doubt(patience time.Duration) error {
	answered, probe := make(chan struct{}), *s
	go func() {
		defer close(answered)
		probe.UnfinishedIDs()
	}()
	select {
	case <-answered:
		return nil
	case <-time.After(patience):
		err := errors.New("your home directory does not answer, so gpurun goes on without your logs and stored jobs")
		s.place = func() (place, error) { return place{}, err }
		return err
	}
}

// Dir is a job's directory, which need not exist. If the user has no place for
// one, it is a path that can never exist.
func (s *Store) Dir(id int64) string {
	p, err := s.place()
	if err != nil {
		p.root = os.DevNull
	}
	return filepath.Join(p.root, strconv.FormatInt(id, 10))
}

// Make creates a job's directory if it is missing, and returns it.
func (s *Store) Make(id int64) (string, error) {
	if _, err := s.place(); err != nil {
		return "", err
	}
	dir := s.Dir(id)
	if err := makeDirs(dir); err != nil {
		return "", err
	}
	return dir, nil
}

// IDs lists the jobs that have a directory, in ascending order.
func (s *Store) IDs() ([]int64, error) {
	p, err := s.place()
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(p.root)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var ids []int64
	for _, entry := range entries {
		id, err := strconv.ParseInt(entry.Name(), 10, 64)
		if err == nil && entry.IsDir() && entry.Name() == strconv.FormatInt(id, 10) {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids, err
}

// Lock waits for the user's mutex of this name. It also ends with the process.
func (s *Store) Lock(name string) (unlock func(), err error) {
	p, err := s.place()
	if err != nil {
		return nil, err
	}
	file, err := create(filepath.Join(p.root, filepath.Base(name)+".lock"), os.O_RDWR)
	if err != nil {
		return nil, err
	}
	fd := int(file.Fd())
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Flock(fd, unix.LOCK_EX)
	}
	if err != nil {
		file.Close()
		return nil, fmt.Errorf("cannot lock %s: %w", file.Name(), err)
	}
	return sync.OnceFunc(func() {
		_ = unix.Flock(fd, unix.LOCK_UN) // a child that has not yet called exec shares it
		file.Close()
	}), nil
}

// makeDirs differs from os.MkdirAll in overruling the umask.
func makeDirs(path string) error {
	err := os.Mkdir(path, dirMode)
	if parent := filepath.Dir(path); errors.Is(err, fs.ErrNotExist) && parent != path {
		err = makeDirs(parent)
		if err == nil {
			err = os.Mkdir(path, dirMode)
		}
	}
	if err == nil {
		_ = os.Chmod(path, dirMode) // some file systems have no modes
	} else if !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// create opens a file, and makes it and its directories as needed.
func create(path string, flag int) (*os.File, error) {
	flag |= os.O_CREATE | unix.O_NOFOLLOW
	file, err := os.OpenFile(path, flag, fileMode)
	if errors.Is(err, fs.ErrNotExist) {
		err = makeDirs(filepath.Dir(path))
		if err == nil {
			file, err = os.OpenFile(path, flag, fileMode)
		}
	}
	if err != nil {
		return nil, err
	}
	_ = file.Chmod(fileMode) // the umask can only have made it stricter
	return file, nil
}
