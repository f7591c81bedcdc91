package snapshot

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/task/code"
	"gpurun/internal/text/display"
)

// A Request says what to take a snapshot of.
type Request struct {
	Dir     string   // the job's
	Named   []string // the words of its commands that may be files
	Base    string   // the user's directory for snapshots, if they have one
	Durable bool     // it must outlast a power cut
	Report  func() code.Report
}

// Take makes a snapshot. An error says what to do, short of going without.
func Take(r Request) (Hold, error) {
	dir, err := filepath.EvalSymlinks(r.Dir)
	if err != nil || !filepath.IsAbs(dir) {
		return "", errors.New("the current directory is gone; cd to one that exists")
	}
	top := cmp.Or(code.Top(dir), dir)
	if code.IsHome(top) {
		return "", fmt.Errorf("it would copy all of %s; cd to your project's own directory", display.Text(top))
	}
	var named []string
	for _, name := range r.Named {
		if !filepath.IsAbs(name) {
			name = dir + "/" + name
		}
		named = append(named, name)
	}
	chosen, err := choose(top, named)
	if err != nil {
		return "", err
	}
	place, err := makePlace(r.Base, top)
	if err != nil {
		return "", fmt.Errorf("%w; set XDG_STATE_HOME to a directory that you can write", err)
	}
	hold, err := fill(place, top, dir, chosen, r)
	if err != nil {
		remove(place)
		if base := filepath.Dir(place); filepath.Base(base) == inProject {
			vacate(base)
		}
		return "", fmt.Errorf("%s; make room in %s", display.Text(err.Error()), display.Text(filepath.Dir(place)))
	}
	return hold, nil
}

// makePlace prefers the project's disk, so that outputs have the room that they
// would have had, and need not be copied.
func makePlace(base, top string) (string, error) {
	var own, project unix.Stat_t
	usable := base != "" && os.MkdirAll(base, 0o700) == nil && unix.Stat(base, &own) == nil
	if !usable || unix.Stat(top, &project) == nil && project.Dev != own.Dev {
		place, err := makePlaceInProject(top + "/" + inProject)
		if err == nil || !usable {
			return place, err
		}
	}
	prune(base)
	base, err := filepath.EvalSymlinks(base) // as the task's getcwd will have it
	if err != nil {
		return "", err
	}
	return os.MkdirTemp(base, "")
}

func makePlaceInProject(base string) (string, error) {
	prune(base)
	if err := os.MkdirAll(base, 0o777); err != nil {
		return "", err
	}
	place, err := os.MkdirTemp(base, "")
	if err == nil {
		_ = hideFromGit(base) // another user may have done so
	}
	return place, err
}

func fill(place, top, dir string, chosen entries, r Request) (Hold, error) {
	err := cmp.Or(os.Mkdir(place+"/"+holdsName, 0o700), os.WriteFile(place+"/"+lockName, nil, 0o600))
	if err != nil {
		return "", err
	}
	hold, err := newHold(place)
	if err != nil {
		return "", err
	}
	s := &session{Hold: hold, ledger: newLedger(top)}
	if err := cmp.Or(s.mirror(dir), s.copyAll(chosen)); err != nil {
		return "", err
	}
	copied := newLedger(top)
	copied.Files = chosen
	err = cmp.Or(s.linkAll(true), s.installShim(r.Durable), r.Report().Save(s.file(reportName)),
		copied.write(s.file(copiedName), r.Durable))
	if err == nil && r.Durable {
		s.flush(chosen)
	}
	if err != nil {
		return "", err
	}
	return hold, s.write(s.file(ledgerName), r.Durable)
}

// mirror gives the copy a directory of its own in the place of a real one.
func (s *session) mirror(dir string) error {
	if s.Dirs[dir] != nil {
		return nil
	}
	if dir != "/" {
		if err := s.mirror(filepath.Dir(dir)); err != nil {
			return err
		}
	}
	s.Dirs[dir] = &entry{Path: dir}
	own := s.root() + dir
	if err := os.Mkdir(own, 0o700); err != nil {
		return err
	}
	// What a task makes in it is to have the group that it would have had.
	var actual unix.Stat_t
	if unix.Stat(dir, &actual) == nil && actual.Mode&unix.S_ISGID != 0 && unix.Chown(own, -1, int(actual.Gid)) == nil {
		_ = unix.Chmod(own, 0o700|unix.S_ISGID) // or it has the user's own
	}
	return nil
}

// copyAll leaves out of the list what has gone or cannot be read.
func (s *session) copyAll(chosen entries) error {
	for file, e := range chosen {
		if err := s.mirror(filepath.Dir(file)); err != nil {
			return err
		}
		var err error
		if target, notLink := os.Readlink(file); notLink != nil {
			err = copyFile(file, s.root()+file, false)
		} else if inside := filepath.IsAbs(target) && within(s.Top, physical(target)); inside {
			err = os.Symlink(s.root()+physical(target), s.root()+file)
		} else {
			err = os.Symlink(target, s.root()+file)
		}
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
			delete(chosen, file)
		} else if err != nil {
			return err
		}
		e.Own = stampOf(s.root() + file)
	}
	return nil
}

// copyFile keeps the mode and the time of writing, by which make goes.
func copyFile(from, to string, durable bool) error {
	in, err := os.Open(from)
	if err != nil {
		return err
	}
	defer in.Close()
	info, err := in.Stat()
	if err != nil {
		return err
	}
	out, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(out, in)
	_ = out.Chmod(info.Mode().Perm()) // some file systems have no modes
	if err == nil && durable {
		err = out.Sync()
	}
	err = cmp.Or(err, out.Close())
	if err != nil {
		os.Remove(to)
		return err
	}
	_ = os.Chtimes(to, time.Time{}, info.ModTime()) // likewise
	return nil
}

// flush keeps a power cut from leaving an empty script, which would succeed.
func (s *session) flush(copied entries) {
	const few = 500
	sync := func(file string, how func(fd int) error) {
		if fd, err := unix.Open(file, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0); err == nil {
			_ = how(fd) // some file systems cannot
			unix.Close(fd)
		}
	}
	if len(copied) > few {
		sync(s.dir(), unix.Syncfs) // which also waits for what others have written
		return
	}
	for file := range copied {
		sync(s.root()+file, unix.Fsync)
	}
	sync(s.file(reportName), unix.Fsync)
}
