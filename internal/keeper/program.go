package keeper

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"gpurun/internal/display"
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
		full := candidate
		if !filepath.IsAbs(full) && s.Detached {
			full = s.Dir + "/" + full
		}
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
		return &ProgramError{name, ExitNotFound, "its interpreter was not found; check its #! line, and that it has no Windows line ends"}
	}
	return &ProgramError{name, ExitNotExecutable, "cannot be run: " + errors.Unwrap(err).Error()}
}
