package snapshot

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"gpurun/internal/task/code"
)

// mark begins the target of a link to the real tree. It leads nowhere else, and tells ours from a task's.
const mark = "/."

func within(dir, file string) bool { return file == dir || strings.HasPrefix(file, dir+"/") }

// linkedTo is the real file that one of our links stands for, or "".
func (s *session) linkedTo(file string) string {
	target, _ := os.Readlink(s.root() + file) // it may be no link
	if actual, ours := strings.CutPrefix(target, mark+"/"); ours {
		return "/" + actual
	}
	return ""
}

// linkAll links what the real directories have and the copy lacks. Without programs, it leaves out new source.
func (s *session) linkAll(programs bool) error {
	for dir, e := range s.Dirs {
		actual := stampOf(dir)
		if actual == e.Real && actual.exists() {
			continue
		}
		if err := s.link(dir, programs); err != nil && !errors.Is(err, fs.ErrNotExist) { // a task may have removed it
			return err
		}
		e.Real = actual
		if time.Since(time.Unix(0, actual.written)) < 2*time.Second {
			e.Real = stamp{} // one more change might not show in its time
		}
	}
	return nil
}

func (s *session) link(dir string, programs bool) error {
	own, err := os.ReadDir(s.root() + dir)
	if err != nil {
		return err
	}
	actual, _ := os.ReadDir(dir) // it may be gone, or closed to us
	const crowd = 10_000
	if len(actual) > crowd && !within(s.Top, dir) {
		actual = nil
	}
	inCopy, inReal := map[string]fs.DirEntry{}, map[string]bool{}
	for _, item := range own {
		inCopy[item.Name()] = item
	}
	for _, item := range actual {
		name, file := item.Name(), filepath.Join(dir, item.Name())
		inReal[name] = true
		present := inCopy[name]
		switch {
		case present != nil && (present.Type() != fs.ModeSymlink || s.linkedTo(file) != file):
			continue
		case present != nil:
		case name == ".git" || name == "__pycache__" || name == inProject || strings.HasPrefix(name, draftPrefix):
			continue
		case !programs && within(s.Top, dir) && !item.IsDir() && code.KindOf(name) == code.Program:
			continue
		case s.Files[file] != nil: // the task has removed it, and that is yet to be delivered
			continue
		case shadows(file, inCopy[name+".py"]):
			continue
		default:
			if err := os.Symlink(mark+file, s.root()+file); err != nil && !errors.Is(err, fs.ErrExist) {
				return err
			}
		}
		if item.Type().IsRegular() {
			s.Linked[file] = &entry{Path: file, Real: stampOf(file)}
		}
	}
	for name, item := range inCopy {
		// A link to what has gone would be in the way of mkdir.
		if file := filepath.Join(dir, name); item.Type() == fs.ModeSymlink && !inReal[name] &&
			s.linkedTo(file) == file && !stampOf(file).exists() {
			os.Remove(s.root() + file)
		}
	}
	return nil
}

// shadows reports whether Python would import a real package in the place of a module that was copied.
func shadows(dir string, module fs.DirEntry) bool {
	return module != nil && module.Type().IsRegular() && stampOf(dir+"/__init__.py").exists()
}

// loosen lets a job see the data that those before it have made anew. Its user may have edited
// such a file instead, so it lists those that could be configuration.
func (s *session) loosen() (doubtful []string, err error) {
	copied, err := readLedger(s.file(copiedName))
	if err != nil {
		return nil, err
	}
	for file, e := range copied.Files {
		if !e.Loose {
			continue
		}
		if actual := stampOf(file); actual.exists() && actual != e.Real && stampOf(s.root()+file) == e.Own {
			s.Linked[file] = &entry{Path: file, Real: actual}
			if err := s.relink(file); err != nil {
				return nil, err
			}
		}
		if code.KindOf(file) == code.Configuration && s.linkedTo(file) == file {
			doubtful = append(doubtful, strings.TrimPrefix(file, s.Top+"/"))
		}
	}
	slices.Sort(doubtful)
	return doubtful, nil
}

// relink makes a file of the copy a link to the real one, in one step.
func (s *session) relink(file string) error {
	draft := s.file("link")
	os.Remove(draft)
	if err := os.Symlink(mark+file, draft); err != nil {
		return err
	}
	return os.Rename(draft, s.root()+file)
}
