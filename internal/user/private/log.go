package private

import (
	"os"
	"path/filepath"
	"strconv"

	"gpurun/internal/user/logfile"
)

const (
	logName       = "output.log"
	earlierSuffix = ".earlier" // of the log of an older job that had the same id
)

// LogPath is the output of a job, or of one of a sweep's runs if run is not 0.
func (s *Store) LogPath(id, run int64) string {
	if run == 0 {
		return filepath.Join(s.Dir(id), logName)
	}
	return filepath.Join(s.Dir(id), "runs", strconv.FormatInt(run, 10)+".log")
}

// OpenLog opens a log for appending, and creates it if it is missing.
func (s *Store) OpenLog(id, run int64) (*os.File, error) {
	if _, err := s.place(); err != nil {
		return nil, err
	}
	return create(s.LogPath(id, run), os.O_RDWR|os.O_APPEND)
}

// LogGap is what has been cut from a log. It is empty if there is nothing to tell.
func (s *Store) LogGap(id, run int64) logfile.Gap {
	if gap := logfile.GapIn(s.LogPath(id, run)); worthTelling(gap) {
		return gap
	}
	return logfile.Gap{}
}

// worthTelling leaves out the cuts that a terminal's log gets as a matter of course.
func worthTelling(gap logfile.Gap) bool { return gap.Bytes > 0 && gap.Cause != logfile.ForTerminal }

// CutRuns counts the runs of a sweep whose logs have been cut.
func (s *Store) CutRuns(id int64) (count int) {
	for _, path := range s.runLogs(id) {
		if logfile.GapIn(path).Bytes > 0 {
			count++
		}
	}
	return count
}

func (s *Store) runLogs(id int64) (paths []string) {
	dir := filepath.Dir(s.LogPath(id, 1))
	entries, _ := os.ReadDir(dir) // only a sweep has one
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) == ".log" {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths
}
