package private

import (
	"path/filepath"
	"strings"
)

// DiffPath is the file beside a log that says which code has run.
func (s *Store) DiffPath(id, run int64) string {
	if run == 0 {
		return filepath.Join(s.Dir(id), "code.diff")
	}
	return strings.TrimSuffix(s.LogPath(id, run), ".log") + ".diff"
}

// CodePlaces gives the directory for what is known of the user's git trees, and a job's own.
// Both are "" for a user who has no place.
func (s *Store) CodePlaces(id int64) (trees, own string) {
	root, err := s.Root()
	if err != nil {
		return "", ""
	}
	return root + "/trees", s.Dir(id)
}

// Snapshots is the directory for those, or "". It is no job's, so Prune never touches it.
func (s *Store) Snapshots() string {
	root, err := s.Root()
	if err != nil {
		return ""
	}
	return root + "/snapshots"
}
