// Package shareddir works in a directory that every user can write.
//
// Such a directory has none of the kernel's protections for /tmp, and anyone
// can leave anything in it. So names are opened relative to the directory,
// links are never followed, and a file is used only if it is a plain file with
// one name.
package shareddir

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// Dir is an open shared directory.
type Dir struct {
	path string
	fd   int
}

// Open opens the directory, and creates it for all users if it is missing. An
// existing directory keeps its mode. While it is open it carries a shared
// flock, which keeps systemd's cleaner away.
func Open(path string) (*Dir, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	fd, err := openDir(path)
	if errors.Is(err, unix.ENOENT) {
		err = create(path, 0o777)
		if err != nil {
			return nil, &fs.PathError{Op: "create", Path: path, Err: err}
		}
		fd, err = openDir(path)
	}
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	_ = unix.Flock(fd, unix.LOCK_SH|unix.LOCK_NB) // only a hint to the cleaner
	return &Dir{path: path, fd: fd}, nil
}

// openDir follows a symbolic link only if root or this user made it. A
// stranger's link could send our files anywhere.
func openDir(path string) (int, error) {
	const flags = unix.O_RDONLY | unix.O_DIRECTORY | unix.O_CLOEXEC
	fd, err := unix.Open(path, flags|unix.O_NOFOLLOW, 0)
	if !errors.Is(err, unix.ENOTDIR) && !errors.Is(err, unix.ELOOP) {
		return fd, err
	}
	var link unix.Stat_t
	if unix.Lstat(path, &link) != nil || link.Mode&unix.S_IFMT != unix.S_IFLNK {
		return -1, err
	}
	if link.Uid != 0 && int(link.Uid) != os.Geteuid() {
		return -1, fmt.Errorf("it is a symbolic link that belongs to uid %d", link.Uid)
	}
	return unix.Open(path, flags, 0)
}

// create makes the directory appear with its final mode, so that a second user
// never meets it half made.
func create(path string, mode uint32) error {
	draft := draftName(path)
	err := unix.Mkdir(draft, 0o700)
	if parent := filepath.Dir(path); errors.Is(err, unix.ENOENT) && parent != path {
		err = create(parent, 0o755)
		if err == nil {
			err = unix.Mkdir(draft, 0o700)
		}
	}
	if err != nil {
		return err
	}
	err = unix.Chmod(draft, mode)
	if err == nil {
		err = unix.Renameat2(unix.AT_FDCWD, draft, unix.AT_FDCWD, path, unix.RENAME_NOREPLACE)
		if unsupported(err) {
			err = unix.Rename(draft, path)
		}
	}
	if err == nil {
		return nil
	}
	_ = unix.Rmdir(draft)
	if _, statErr := os.Lstat(path); statErr == nil {
		return nil // another first user won the race
	}
	return err
}

func draftName(name string) string { return name + ".new" + strconv.FormatUint(rand.Uint64(), 36) }

func unsupported(err error) bool {
	return errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOSYS)
}

// Close closes the directory.
func (d *Dir) Close() error { return unix.Close(d.fd) }

// Fd is the directory's descriptor, for the *at system calls.
func (d *Dir) Fd() int { return d.fd }

// Path is the full path of name, for messages. With "" it is the directory's.
func (d *Dir) Path(name string) string { return filepath.Join(d.path, name) }

// PinnedPath leads to name in this very directory, even if the directory has
// been moved. It is also short enough for a socket address.
func (d *Dir) PinnedPath(name string) string {
	return "/proc/self/fd/" + strconv.Itoa(d.fd) + "/" + name
}

// Gone reports whether the directory has been removed or replaced.
func (d *Dir) Gone() bool {
	var held, named unix.Stat_t
	if unix.Fstat(d.fd, &held) != nil {
		return true
	}
	if err := unix.Stat(d.path, &named); err != nil {
		return errors.Is(err, unix.ENOENT)
	}
	return held.Ino != named.Ino || held.Dev != named.Dev
}

// Names lists the directory.
func (d *Dir) Names() ([]string, error) {
	fd, err := unix.Openat(d.fd, ".", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, d.fail("list", "", err)
	}
	file := os.NewFile(uintptr(fd), d.path)
	defer file.Close()
	return file.Readdirnames(-1)
}

// Remove removes name. A name that is already gone is no error.
func (d *Dir) Remove(name string) error {
	if err := unix.Unlinkat(d.fd, name, 0); !errors.Is(err, unix.ENOENT) {
		return d.fail("remove", name, err)
	}
	return nil
}

// Rename gives a file a new name in the directory.
func (d *Dir) Rename(from, to string) error {
	return d.fail("rename", from, unix.Renameat(d.fd, from, d.fd, to))
}

// SetAside moves whatever has this name out of the way, and returns its new
// path. It takes the place of the last thing that was set aside.
func (d *Dir) SetAside(name string) (string, error) {
	aside := name + ".bad"
	err := d.Rename(name, aside)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		aside += strconv.FormatInt(time.Now().UnixNano(), 36) // one of the two is a directory
		err = d.Rename(name, aside)
	}
	return d.Path(aside), err
}

func (d *Dir) fail(op, name string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: d.Path(name), Err: err}
}
