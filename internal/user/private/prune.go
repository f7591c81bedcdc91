package private

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"
)

const (
	pruneEvery    = time.Hour
	maxAge        = 30 * 24 * time.Hour
	minAge        = 24 * time.Hour
	maxTotalBytes = 2 << 30

	stampName = "pruned"
	trashName = "trash"
)

// Prune removes the directories of jobs that have not changed for 30 days. Then,
// while the rest exceed 2 GiB, it removes the oldest, but none that changed in
// the last day. keep is asked before each removal. The work, which visits every
// file, is done at most once an hour.
func (s *Store) Prune(keep func(id int64) bool) { s.pruneTo(maxTotalBytes, keep) }

func (s *Store) pruneTo(limit int64, keep func(id int64) bool) {
	p, err := s.place()
	if err != nil || !stampIfDue(filepath.Join(p.root, stampName)) {
		return
	}
	ids, _ := s.IDs() // those that could be listed will do
	jobs := make([]footprint, len(ids))
	var total int64
	for i, id := range ids {
		jobs[i] = s.measure(id)
		total += jobs[i].bytes
	}
	slices.SortStableFunc(jobs, func(a, b footprint) int { return a.changed.Compare(b.changed) })

	trash := filepath.Join(p.root, trashName)
	os.RemoveAll(trash) // left by a crash
	defer os.RemoveAll(trash)
	for _, job := range jobs {
		age := time.Since(job.changed)
		due := age > maxAge || age > minAge && total > limit
		if !due || job.changed.IsZero() || keep != nil && keep(job.id) {
			continue
		}
		// A half-removed job could look like one that has yet to run.
		if makeDirs(trash) == nil && os.Rename(s.Dir(job.id), filepath.Join(trash, strconv.FormatInt(job.id, 10))) == nil {
			total -= job.bytes
		}
	}
}

// stampIfDue creates no directory: a store that does not exist needs no pruning.
func stampIfDue(path string) bool {
	if info, err := os.Stat(path); err == nil && time.Since(info.ModTime()).Abs() < pruneEvery {
		return false
	}
	stamp, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, fileMode)
	if err != nil {
		return !os.IsNotExist(err) // a full disk is no reason to free nothing
	}
	_ = stamp.Chmod(fileMode)
	stamp.Close()
	return true
}

type footprint struct {
	id      int64
	bytes   int64
	changed time.Time
}

func (s *Store) measure(id int64) footprint {
	job := footprint{id: id}
	_ = filepath.WalkDir(s.Dir(id), func(_ string, entry fs.DirEntry, err error) error {
		if err != nil {
			return nil
		}
		if info, err := entry.Info(); err == nil {
			job.bytes += info.Size()
			if info.ModTime().After(job.changed) {
				job.changed = info.ModTime()
			}
		}
		return nil
	})
	return job
}
