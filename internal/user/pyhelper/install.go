// Package pyhelper puts the Python package where a job's Python can import it.
//
// Each version has a directory of its own, named for its content, so binaries
// of different ages never disturb each other's jobs. Each file appears by
// rename, and __init__.py last: where that is whole, the rest is there.
package pyhelper

import (
	"cmp"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"gpurun/internal/sys/atomicfile"
)

//go:embed gpurun/*.py gpurun/py.typed hydra_plugins/*.py
var sources embed.FS

const lastFile = "gpurun/__init__.py"

// version is the hash of sources. A test keeps it true, so that no job pays for the hashing.
const version = "c0e8ef121b0f"

// Install returns the directory for the end of PYTHONPATH. Only this user can
// write it. When the helper is already there, it costs two system calls.
func Install() (dir string, err error) {
	return install("/tmp")
}

func install(tmp string) (string, error) {
	name := "python-" + version
	// PYTHONPATH has no way to quote a colon.
	if state := stateHome(); state != "" && !strings.Contains(state, ":") {
		dir := filepath.Join(state, "gpurun", name)
		if installed(dir) || mayCreateUnder(state) && os.MkdirAll(state, 0o700) == nil && write(dir) == nil {
			return dir, nil
		}
	}
	return installIn(tmp)
}

// InstallOutsideHome is Install for when the home does not answer.
func InstallOutsideHome() (dir string, err error) { return installIn("/tmp") }

func installIn(tmp string) (string, error) {
	// Anyone can take a name in /tmp first, so there are several to try.
	var err error
	for n := range 8 {
		dir := filepath.Join(tmp, fmt.Sprintf("gpurun-python-%d.%d", os.Geteuid(), n), "python-"+version)
		if installed(dir) {
			return dir, nil
		}
		err = write(dir)
		if err == nil {
			return dir, nil
		}
	}
	return "", fmt.Errorf("cannot install the Python package: %w; set XDG_STATE_HOME to a directory that you can write", err)
}

func stateHome() string {
	if dir := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(dir) {
		return filepath.Clean(dir)
	}
	if home := os.Getenv("HOME"); filepath.IsAbs(home) {
		return filepath.Join(home, ".local", "state")
	}
	return ""
}

// mayCreateUnder keeps us from making a missing home, and out of the home of
// another user, which sudo can leave in the environment.
func mayCreateUnder(state string) bool {
	home := filepath.Clean(os.Getenv("HOME"))
	for dir := state; ; dir = filepath.Dir(dir) {
		var st unix.Stat_t
		err := unix.Stat(dir, &st)
		if !errors.Is(err, unix.ENOENT) || dir == home {
			return err == nil && int(st.Uid) == os.Geteuid()
		}
	}
}

func installed(dir string) bool {
	if _, ok := private(filepath.Dir(dir), unix.S_IFDIR); !ok {
		return false
	}
	size, ok := private(filepath.Join(dir, lastFile), unix.S_IFREG)
	return ok && size > 0
}

// private reports whether path is of this kind, and ours alone to write.
func private(path string, kind uint32) (size int64, ok bool) {
	var st unix.Stat_t
	err := unix.Lstat(path, &st)
	return st.Size, err == nil && st.Mode&unix.S_IFMT == kind && st.Mode&0o022 == 0 && int(st.Uid) == os.Geteuid()
}

func write(dir string) error {
	parent := filepath.Dir(dir)
	for _, d := range []string{parent, dir} {
		if err := os.Mkdir(d, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
		if _, ok := private(d, unix.S_IFDIR); !ok {
			return fmt.Errorf("%s is not a private directory of yours", d)
		}
	}
	names, _ := fs.Glob(sources, "*/*") // the pattern is sound
	for _, name := range append(slices.DeleteFunc(names, func(name string) bool { return name == lastFile }), lastFile) {
		source, _ := sources.ReadFile(name) // it was just listed
		path := filepath.Join(dir, name)
		if err := cmp.Or(os.MkdirAll(filepath.Dir(path), 0o700), atomicfile.Write(path, source, 0o600, false)); err != nil {
			return err
		}
	}
	return nil
}
