// Package snapshot runs a job in a copy of its code, and brings what it makes there to the real tree.
//
// A snapshot is a directory. Under root/ it mirrors the way from / to the project: code is copied, and all
// else is a link to the real thing, so relative paths reach the data. What a task adds there is an output.
// Deliver gives each output its real name too, by a hard link if it can, so a sweep's other runs may go on
// writing. It can be repeated by anybody at any time, which is all that a crash calls for.
//
// Each job that uses a snapshot has a hold, a file in holds/. The snapshot goes with its last hold, and
// only when all its outputs have been delivered. Nothing else ever removes one.
package snapshot

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/task/code"
)

// The files of a snapshot.
const (
	rootName   = "root"
	holdsName  = "holds"
	lockName   = "lock"
	ledgerName = "ledger" // is written last and removed first, so without it there is no snapshot
	copiedName = "copied"
	reportName = "code.diff"
	pythonName = "python"

	// inProject holds the snapshots of a project that is on another disk than the user's state.
	inProject = ".gpurun-snapshots"
)

// A Hold is one job's claim on a snapshot.
type Hold string

func (h Hold) dir() string { return filepath.Dir(filepath.Dir(string(h))) }

func (h Hold) file(name string) string { return h.dir() + "/" + name }

func (h Hold) root() string { return h.file(rootName) }

// Report says which code the snapshot has.
func (h Hold) Report() code.Report { return code.Load(h.file(reportName)) }

// A session is a snapshot that is locked.
type session struct {
	Hold
	*ledger
	lock *os.File
}

func (h Hold) open() (*session, error) {
	lock, err := os.OpenFile(h.file(lockName), os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Flock(int(lock.Fd()), unix.LOCK_EX) // where there are no locks, each step is safe by itself
	}
	s := &session{Hold: h, lock: lock}
	s.ledger, err = readLedger(h.file(ledgerName))
	if err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *session) close() {
	_ = unix.Flock(int(s.lock.Fd()), unix.LOCK_UN) // a child that has not yet called exec shares it
	s.lock.Close()
}

// save may fail, since Deliver knows its own work again by the files themselves.
func (s *session) save() { _ = s.write(s.file(ledgerName), true) }

func newHold(dir string) (Hold, error) {
	file, err := os.CreateTemp(dir+"/"+holdsName, "")
	if err != nil {
		return "", err
	}
	return Hold(file.Name()), file.Close()
}

// Share gives another job a hold on the same snapshot. With newData, that job
// is to see the data that its submitter has written to the real tree since.
func (h Hold) Share(newData bool) (Hold, error) {
	h.Publish() // its directory may be one that the task has made
	s, err := h.open()
	if err != nil {
		return "", fmt.Errorf("the snapshot that this runs in is gone (%w); submit it from the real directory", err)
	}
	defer s.close()
	if newData {
		if _, err := s.loosen(); err != nil {
			return "", err
		}
		s.save()
	}
	return newHold(h.dir())
}

// Release ends the hold of a job that will not run again, unless there are outputs that cannot be delivered.
func (h Hold) Release(job string) {
	s, err := h.open()
	if err != nil {
		return
	}
	defer s.close()
	if s.deliver(job, true).Stuck != "" {
		return
	}
	os.Remove(string(h))
	if others, err := os.ReadDir(h.file(holdsName)); err != nil || len(others) > 0 {
		return
	}
	if err := os.Remove(h.file(ledgerName)); err != nil {
		return
	}
	remove(h.dir())
	base := filepath.Dir(h.dir())
	if filepath.Base(base) == inProject {
		vacate(base)
	} else if os.MkdirAll(filepath.Dir(h.root()+s.Top), 0o700) == nil {
		_ = os.Symlink(s.Top, h.root()+s.Top) // for the paths that the task has printed or saved
	}
}

// remove follows no link.
func remove(dir string) {
	if os.RemoveAll(dir) == nil {
		return
	}
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, _ error) error { // which never fails
		if entry != nil && entry.IsDir() {
			_ = os.Chmod(path, 0o700) // a task may have made it read-only
		}
		return nil
	})
	os.RemoveAll(dir)
}

// vacate removes a project's directory of snapshots, if none is left in it.
func vacate(base string) {
	if left, _ := os.ReadDir(base); len(left) != 1 {
		return
	}
	os.Remove(base + "/.gitignore")
	if os.Remove(base) != nil {
		_ = hideFromGit(base) // another has just come
	}
}

func hideFromGit(base string) error { return os.WriteFile(base+"/.gitignore", []byte("*\n"), 0o644) }

// prune removes what is left of snapshots that have been released or were never finished.
func prune(base string) {
	entries, _ := os.ReadDir(base) // or next time
	for _, entry := range entries {
		info, err := entry.Info()
		if err != nil || !entry.IsDir() || time.Since(info.ModTime()) < 30*24*time.Hour {
			continue
		}
		if _, err := os.Lstat(base + "/" + entry.Name() + "/" + ledgerName); errors.Is(err, fs.ErrNotExist) {
			remove(base + "/" + entry.Name())
		}
	}
}
