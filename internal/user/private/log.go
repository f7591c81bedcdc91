package private

import (
	"os"
	"path/filepath"
	"strconv"
)

const logName = "output.log"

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

// OpenCopy opens the file of --log, and makes its directories. What is in it already stays.
func OpenCopy(path string) (*os.File, error) {
	if dir, _ := filepath.Split(path); dir != "" {
		_ = os.MkdirAll(dir, 0o777) // the next line says what is wrong
	}
	return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666)
}
