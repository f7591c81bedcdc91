package private

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// A detached job is pending from when it is queued until it ends. One that is
// pending and has no keeper was cut off by a crash or a reboot. The marks share
// a directory, so that they can be listed without visiting every job.

func (s *Store) pendingPath(id int64) string {
	return filepath.Join(filepath.Dir(s.Dir(id)), "pending", strconv.FormatInt(id, 10))
}

// SetPending sets the mark, on disk before it returns, or clears it.
func (s *Store) SetPending(id int64, pending bool) error {
	path := s.pendingPath(id)
	if !pending {
		_ = syscall.Unlink(path + sealedSuffix) // there is one only after a cancellation
		if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	}
	mark, err := create(path, os.O_WRONLY)
	if err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err == nil {
		err = errors.Join(dir.Sync(), dir.Close())
	}
	return errors.Join(err, mark.Close())
}

// Pending reports whether the job has the mark.
func (s *Store) Pending(id int64) bool {
	_, err := os.Lstat(s.pendingPath(id))
	return err == nil
}

// PendingIDs lists the jobs that have it, in ascending order.
func (s *Store) PendingIDs() []int64 { return s.marked("") }

// sealedSuffix hides the mark from the first release, which would restore the job.
const sealedSuffix = ".cancelled"

// Seal turns the mark into one that says only that the job's end is still to be recorded.
func (s *Store) Seal(id int64) error {
	if os.Rename(s.pendingPath(id), s.pendingPath(id)+sealedSuffix) != nil {
		return s.SetPending(id, false)
	}
	return nil
}

// SealedIDs lists the jobs that have such a mark.
func (s *Store) SealedIDs() []int64 { return s.marked(sealedSuffix) }

// SetBegun keeps one bit in the mark's mode, which works on a full disk.
func (s *Store) SetBegun(id int64, begun bool) error {
	if begun {
		return os.Chmod(s.pendingPath(id), fileMode|0o100)
	}
	return os.Chmod(s.pendingPath(id), fileMode)
}

// Begun reads that bit.
func (s *Store) Begun(id int64) bool {
	info, err := os.Lstat(s.pendingPath(id))
	return err == nil && info.Mode() == fileMode|0o100
}

func (s *Store) marked(suffix string) []int64 {
	entries, _ := os.ReadDir(filepath.Dir(s.pendingPath(0))) // there is none before the first
	var ids []int64
	for _, entry := range entries {
		name, found := strings.CutSuffix(entry.Name(), suffix)
		if id, err := strconv.ParseInt(name, 10, 64); err == nil && found {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}
