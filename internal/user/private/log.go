package private

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

const lastLineWindowBytes = 64 << 10

// LogPath is the output of a job, or of one of a sweep's runs if run is not 0.
func (s *Store) LogPath(id, run int64) string {
	if run == 0 {
		return filepath.Join(s.Dir(id), "output.log")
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

// LastLine is the last thing that the task itself printed, or "". It is raw
// text: make it safe before it goes to a terminal.
func (s *Store) LastLine(id, run int64) string {
	file, err := os.Open(s.LogPath(id, run))
	if err != nil {
		return ""
	}
	defer file.Close()
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return ""
	}
	tail := make([]byte, min(size, lastLineWindowBytes))
	n, _ := file.ReadAt(tail, size-int64(len(tail))) // what was read will do
	lines := strings.FieldsFunc(string(tail[:n]), func(r rune) bool { return r == '\n' || r == '\r' })
	for _, line := range slices.Backward(lines) {
		if line = strings.TrimSpace(line); line != "" && !strings.HasPrefix(line, "gpurun: ") {
			return strings.Clone(line)
		}
	}
	return ""
}

// OpenCopy opens the file of --log. What is in it already stays.
func OpenCopy(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666)
}
