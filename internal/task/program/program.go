// Package program finds what a job is to run, and says why it cannot be.
package program

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/sys/unix"

	"gpurun/internal/job"
	"gpurun/internal/sys/proc"
	"gpurun/internal/text/display"
)

// Error says why a command cannot be run.
type Error struct {
	Name  string
	Code  int
	Cause string
}

func (e *Error) Error() string {
	if e.Name == "" && e.Code == job.ExitRefused {
		return e.Cause
	}
	return display.Text(e.Name) + ": " + e.Cause
}

// Find finds a command as a shell in the job's directory and environment would.
func Find(s *job.Spec, name string) (string, error) {
	if s.Detached {
		_ = unix.Access(s.Dir, unix.X_OK) // if it hangs, let it be here and not in the fork
	}
	candidates := []string{name}
	if !strings.Contains(name, "/") {
		path, set := s.Env.Lookup("PATH")
		candidates = nil
		if !set {
			path = "/usr/local/bin:/usr/bin:/bin"
		}
		for dir := range strings.SplitSeq(path, ":") {
			candidates = append(candidates, filepath.Join(dir, name))
		}
	}
	failure := &Error{Name: name, Code: job.ExitNotFound, Cause: "command not found"}
	for _, candidate := range candidates {
		full := locate(s, candidate)
		var info unix.Stat_t
		switch err := unix.Stat(full, &info); {
		case name == "":
		case err == nil && info.Mode&unix.S_IFMT == unix.S_IFDIR:
			if candidate == name {
				failure.Code, failure.Cause = job.ExitNotExecutable, "is a directory, not a program"
			}
		case err == nil && unix.Access(full, unix.X_OK) == nil:
			return candidate, nil
		case err == nil || candidate == name && errors.Is(err, fs.ErrPermission):
			failure.Code, failure.Cause = job.ExitNotExecutable, "not executable; use chmod +x, or put its "+
				"interpreter before it"
		}
	}
	return "", failure
}

// Check also looks for a script's interpreter, whose loss would otherwise
// show only after the wait.
func Check(s *job.Spec, name string) error {
	path, err := Find(s, name)
	if err != nil {
		return err
	}
	fd, err := unix.Open(locate(s, path), unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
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
	case !isScript || !whole || len(words) == 0 || !errors.Is(unix.Access(locate(s, words[0]), unix.F_OK), fs.ErrNotExist):
		return nil
	case strings.HasSuffix(words[0], "\r"):
		return &Error{
			name, job.ExitNotFound,
			"its #! line has a Windows line end, so its interpreter was not found; convert it with dos2unix",
		}
	}
	return &Error{name, job.ExitNotFound, "its interpreter " + display.Text(words[0]) + " was not found; mend its #! line"}
}

// locate allows for a keeper that is not in the job's directory.
func locate(s *job.Spec, path string) string {
	if s.Detached && !filepath.IsAbs(path) {
		return s.Dir + "/" + path
	}
	return path
}

// Explain explains why a program that was found would not start.
func Explain(s *job.Spec, err error) *Error {
	name := s.Args[0]
	var found *Error
	if errors.As(err, &found) {
		return found
	}
	if _, statErr := os.Stat(s.Dir); s.Detached && statErr != nil {
		return &Error{name, job.ExitRefused, "cannot enter its directory: " + statErr.Error()}
	}
	if call := (*os.SyscallError)(nil); errors.As(err, &call) {
		return &Error{Code: job.ExitRefused, Cause: "cannot start a task here: " + call.Error()}
	}
	if errors.Is(err, unix.EAGAIN) {
		return &Error{name, job.ExitRefused, "cannot be run: " + proc.Limit}
	}
	if errors.Is(err, fs.ErrNotExist) {
		return &Error{name, job.ExitNotFound, "its interpreter was not found; check its #! line"}
	}
	return &Error{name, job.ExitNotExecutable, "cannot be run: " + cmp.Or(errors.Unwrap(err), err).Error()}
}

// Setting reports whether a word sets a variable, as it would before a shell's command.
func Setting(word string) bool {
	name, _, found := strings.Cut(word, "=")
	return found && name != "" && (name[0] < '0' || name[0] > '9') &&
		!strings.ContainsFunc(name, func(r rune) bool { return r != '_' && !unicode.IsLetter(r) && !unicode.IsDigit(r) })
}

// Name is the program that a command runs, looking past env and its settings
// unless one of them changes where it would be found.
func Name(args []string) string {
	for _, arg := range args[1:] {
		if args[0] != "env" || strings.HasPrefix(arg, "PATH=") || strings.HasPrefix(arg, "-") {
			break
		}
		if !Setting(arg) {
			return arg
		}
	}
	return args[0]
}

// Interpreter reports whether the command is a shell or the like, and where its
// first argument that is no option stands. With none, it reads its program from standard input.
func Interpreter(args []string) (script int, is bool) {
	switch strings.TrimRight(filepath.Base(args[0]), "0123456789.") {
	case "sh", "bash", "dash", "zsh", "fish", "ksh", "tcsh", "python", "ipython", "julia", "R":
		return 1 + slices.IndexFunc(args[1:], func(arg string) bool { return arg == "-" || !strings.HasPrefix(arg, "-") }), true
	}
	return 0, false
}
