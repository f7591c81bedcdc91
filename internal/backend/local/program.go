package local

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"gpurun/internal/view/display"
)

// Exit codes of gpurun's own.
const (
	ExitGaveUp        = 75
	ExitTimedOut      = 124
	ExitRefused       = 125
	ExitNotExecutable = 126
	ExitNotFound      = 127
	ExitCancelled     = 143
)

// ProgramError says why a command cannot be run.
type ProgramError struct {
	Name  string
	Code  int
	Cause string
}

func (e *ProgramError) Error() string { return display.Text(e.Name) + ": " + e.Cause }

// FindProgram finds a command as a shell in the job's directory and environment would.
func (s *Spec) FindProgram(name string) (string, error) {
	candidates := []string{name}
	if !strings.Contains(name, "/") {
		path, set := s.Getenv("PATH")
		if candidates = nil; !set {
			path = "/usr/local/bin:/usr/bin:/bin"
		}
		for dir := range strings.SplitSeq(path, ":") {
			candidates = append(candidates, filepath.Join(dir, name))
		}
	}
	failure := &ProgramError{Name: name, Code: ExitNotFound, Cause: "command not found"}
	for _, candidate := range candidates {
		full := s.locate(candidate)
		var info unix.Stat_t
		switch err := unix.Stat(full, &info); {
		case name == "":
		case err == nil && info.Mode&unix.S_IFMT == unix.S_IFDIR:
			if candidate == name {
				failure.Code, failure.Cause = ExitNotExecutable, "is a directory, not a program"
			}
		case err == nil && unix.Access(full, unix.X_OK) == nil:
			return candidate, nil
		case err == nil || candidate == name && errors.Is(err, fs.ErrPermission):
			failure.Code, failure.Cause = ExitNotExecutable, "not executable; use chmod +x, or put its interpreter before it"
		}
	}
	return "", failure
}

// CheckProgram also looks for a script's interpreter, whose loss would otherwise
// show only after the wait.
func (s *Spec) CheckProgram(name string) error {
	path, err := s.FindProgram(name)
	if err != nil {
		return err
	}
	fd, err := unix.Open(s.locate(path), unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil // a program need not be readable
	}
	defer unix.Close(fd)
	start := make([]byte, 256)
	n, _ := unix.Read(fd, start)
	line, _, whole := strings.Cut(string(start[:max(n, 0)]), "\n")
	line, isScript := strings.CutPrefix(line, "#!")
	words := strings.FieldsFunc(line, func(r rune) bool { return r == ' ' || r == '\t' })
	switch {
	case !isScript || !whole || len(words) == 0 || !errors.Is(unix.Access(s.locate(words[0]), unix.F_OK), fs.ErrNotExist):
		return nil
	case strings.HasSuffix(words[0], "\r"):
		return &ProgramError{name, ExitNotFound, "its #! line has a Windows line end, so its interpreter was not found; convert it with dos2unix"}
	}
	return &ProgramError{name, ExitNotFound, "its interpreter " + display.Text(words[0]) + " was not found; mend its #! line"}
}

// locate allows for a keeper that is not in the job's directory.
func (s *Spec) locate(path string) string {
	if s.Detached && !filepath.IsAbs(path) {
		return s.Dir + "/" + path
	}
	return path
}

// startFailure explains why a program that was found would not start.
func (s *Spec) startFailure(name string, err error) *ProgramError {
	var found *ProgramError
	if errors.As(err, &found) {
		return found
	}
	if _, statErr := os.Stat(s.Dir); s.Detached && statErr != nil {
		return &ProgramError{name, ExitRefused, "cannot enter its directory: " + statErr.Error()}
	}
	if errors.Is(err, fs.ErrNotExist) {
		return &ProgramError{name, ExitNotFound, "its interpreter was not found; check its #! line"}
	}
	return &ProgramError{name, ExitNotExecutable, "cannot be run: " + errors.Unwrap(err).Error()}
}
