package private

import (
	"cmp"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/user/logfile"
)

const (
	pruneEvery    = time.Hour
	maxAge        = 30 * 24 * time.Hour
	minAge        = 24 * time.Hour
	maxTotalBytes = 2 << 30

	// A log that is cut keeps a sixteenth of itself at each end, within these bounds.
	endShare = 16
	minEnd   = 32 << 10
	maxEnd   = logfile.MaxTail

	stampName = "pruned"
	trashName = "trash"
)

// Prune removes the directories of jobs that have not changed for 30 days. Then,
// while the logs of the rest exceed 2 GiB, it cuts the largest to their ends.
// Nothing but a log ever goes for lack of room.
//
// A job for which keep is true is left alone, and so is a log that changed in the
// last day, unless it exceeds 2 GiB by itself. Neither counts, or other logs would
// pay for it. The work, which visits every file, is done at most once an hour.
func (s *Store) Prune(keep func(id int64) bool) { s.pruneTo(maxTotalBytes, keep) }

func (s *Store) pruneTo(limit int64, keep func(id int64) bool) {
	p, err := s.place()
	if err != nil || !stampIfDue(filepath.Join(p.root, stampName)) {
		return
	}
	if keep == nil {
		keep = func(int64) bool { return false }
	}
	trash := filepath.Join(p.root, trashName)
	os.RemoveAll(trash) // left by a crash
	defer os.RemoveAll(trash)

	var logs []storedLog
	ids, _ := s.IDs() // those that could be listed will do
	for _, id := range ids {
		switch changed := s.lastChange(id); {
		case changed.IsZero() || changed.After(time.Now()) || keep(id): // a job in Slurm has a file that is dated ahead
		case time.Since(changed) <= maxAge:
			logs = append(logs, s.logs(id)...)
		case makeDirs(trash) == nil:
			// A half-removed job could look like one that has yet to run.
			_ = os.Rename(s.Dir(id), filepath.Join(trash, strconv.FormatInt(id, 10))) // or next time
		}
	}
	logs = slices.DeleteFunc(logs, func(l storedLog) bool { return time.Since(l.changed) < minAge && l.size <= limit })
	cutLargest(logs, limit, keep)
}

type storedLog struct {
	id      int64
	path    string
	size    int64
	changed time.Time
}

func (s *Store) logs(id int64) (logs []storedLog) {
	for _, path := range append(s.runLogs(id), s.LogPath(id, 0), s.LogPath(id, 0)+earlierSuffix) {
		if info, err := os.Lstat(path); err == nil && info.Mode().IsRegular() {
			logs = append(logs, storedLog{id, path, info.Size(), info.ModTime()})
		}
	}
	return logs
}

func cutLargest(logs []storedLog, limit int64, keep func(id int64) bool) {
	var total int64
	for _, l := range logs {
		total += l.size
	}
	slices.SortStableFunc(logs, largestFirst)
	for _, l := range logs {
		if total <= limit || l.size <= 4*minEnd {
			return
		}
		if !keep(l.id) { // it may have been restored meanwhile
			end := min(max(l.size/endShare, minEnd), maxEnd)
			total -= l.shrink(func(log *logfile.Writer) { _ = log.Cut(end, end, logfile.ByPruning) }) // its size tells
		}
	}
}

// MakeRoom follows a run whose log was cut for lack of room. The logs of the runs
// before it then give way too, or those to come would use up the reserve bit by bit.
func (s *Store) MakeRoom(id, run int64, live func(run int64) bool) {
	if s.LogGap(id, run).Cause != logfile.ForRoom {
		return
	}
	logs := s.logs(id)
	slices.SortStableFunc(logs, largestFirst)
	for _, l := range logs {
		other, err := strconv.ParseInt(strings.TrimSuffix(filepath.Base(l.path), ".log"), 10, 64)
		if err != nil || live(other) {
			continue
		}
		if l.shrink((*logfile.Writer).KeepRoom) == 0 {
			return // the smaller ones may stay as well
		}
	}
}

func largestFirst(a, b storedLog) int { return cmp.Compare(b.size, a.size) }

// shrink returns the bytes that the cut has freed.
func (l storedLog) shrink(cut func(*logfile.Writer)) int64 {
	dir, dirErr := os.Stat(filepath.Dir(l.path))
	file, err := os.OpenFile(l.path, os.O_RDWR|os.O_APPEND|unix.O_NOFOLLOW, 0)
	if err != nil {
		return 0
	}
	log := logfile.New(file)
	cut(log)
	freed := l.size - log.Size()
	log.Close()

	// The job's 30 days do not begin again.
	_ = os.Chtimes(l.path, time.Time{}, l.changed)
	_ = os.Chtimes(logfile.IndexPath(l.path), time.Time{}, l.changed)
	if dirErr == nil {
		_ = os.Chtimes(filepath.Dir(l.path), time.Time{}, dir.ModTime())
	}
	return freed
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

func (s *Store) lastChange(id int64) (changed time.Time) {
	_ = filepath.WalkDir(s.Dir(id), func(_ string, entry fs.DirEntry, err error) error {
		if err != nil {
			return nil
		}
		if info, err := entry.Info(); err == nil && info.ModTime().After(changed) {
			changed = info.ModTime()
		}
		return nil
	})
	return changed
}
