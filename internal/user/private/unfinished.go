package private

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
)

// A detached job has a mark from when it is queued until its record is closed. It
// says only that there must be a record, so that one which has gone is missed. The
// marks share a directory, so that they can be listed without visiting every job.

func (s *Store) unfinishedPath(id int64) string {
	return filepath.Join(filepath.Dir(s.Dir(id)), "unfinished", strconv.FormatInt(id, 10))
}

// ReleasedMarks is the directory in which the releases without records marked such jobs.
func (s *Store) ReleasedMarks() string { return filepath.Join(filepath.Dir(s.Dir(0)), "pending") }

// SetUnfinished sets the mark, on disk before it returns, or clears it.
func (s *Store) SetUnfinished(id int64, unfinished bool) error {
	path := s.unfinishedPath(id)
	if !unfinished {
		if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	}
	mark, err := create(path, os.O_WRONLY)
	if err != nil {
		return err
	}
	return errors.Join(syncDir(filepath.Dir(path)), mark.Close())
}

// Unfinished reports whether the job has the mark, or a release's.
func (s *Store) Unfinished(id int64) bool {
	_, err := os.Lstat(s.unfinishedPath(id))
	if err != nil {
		_, err = os.Lstat(filepath.Join(s.ReleasedMarks(), strconv.FormatInt(id, 10)))
	}
	return err == nil
}

// UnfinishedIDs lists the jobs that have the mark, in ascending order.
func (s *Store) UnfinishedIDs() []int64 {
	entries, _ := os.ReadDir(filepath.Dir(s.unfinishedPath(0))) // there is none before the first
	var ids []int64
	for _, entry := range entries {
		if id, err := strconv.ParseInt(entry.Name(), 10, 64); err == nil {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}
