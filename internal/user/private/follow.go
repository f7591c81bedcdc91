package private

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// followPoll covers a user who is out of inotify instances, and file systems that
// send no events.
const followPoll = 500 * time.Millisecond

func (t *tail) follow(out io.Writer, done <-chan struct{}, changes *watcher, poll time.Duration) error {
	ticker := time.NewTicker(poll)
	defer ticker.Stop()
	for {
		changes.watch(t.path) // before the copy, so that no write falls between the two
		file := t.file
		if err := t.copyTo(out); err != nil {
			return err
		}
		if t.file != file {
			changes.onFile = false
			continue
		}
		select {
		case <-done:
			return t.copyTo(out)
		case <-changes.changed:
		case <-ticker.C:
		}
	}
}

type tail struct {
	path         string
	file         *os.File
	offset, size int64
	own          *ownLines // to be left out
}

func (t *tail) copyTo(out io.Writer) error {
	if t.file == nil {
		file, err := os.Open(t.path)
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		if err != nil {
			return err
		}
		t.file = file
	}
	cut := replaced(t.file) // first, so that the file is known to be complete
	if err := t.copyRest(out); err != nil || !cut {
		return err
	}
	next, err := os.Open(t.path)
	if err != nil {
		return err
	}
	// After two cuts some output is gone, and the log's first line says so.
	const overlap = 4096
	if t.offset = 0; bytes.Equal(readAt(t.file, t.size-overlap, overlap), readAt(next, cutSize-overlap, overlap)) && t.size > cutSize {
		t.offset = cutSize
	}
	t.close()
	t.file, t.size = next, 0
	return t.copyRest(out)
}

// replaced reports whether another file has taken this one's name.
func replaced(file *os.File) bool {
	ours, ourErr := file.Stat()
	named, err := os.Stat(file.Name())
	return ourErr == nil && err == nil && !os.SameFile(ours, named)
}

func (t *tail) copyRest(out io.Writer) error {
	size, err := t.file.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	if size < t.size {
		t.offset = 0 // a task's "> /dev/stdout" truncates its log
	}
	if t.size = size; size <= t.offset {
		return nil
	}
	t.own.load(t.file)
	for buffer := make([]byte, min(size-t.offset, blockSize)); t.offset < size; {
		n, readErr := t.file.ReadAt(buffer[:min(size-t.offset, blockSize)], t.offset)
		if _, err := out.Write(t.own.without(buffer[:n], t.offset)); err != nil {
			return err
		}
		if t.offset += int64(n); errors.Is(readErr, io.EOF) {
			break // it has been truncated meanwhile
		} else if readErr != nil {
			return readErr
		}
	}
	return nil
}

func (t *tail) close() {
	if t.own.forget(); t.file != nil {
		t.file.Close()
	}
}

// watcher wakes a follower. Its zero value never does.
type watcher struct {
	events  *os.File
	fd      int
	onFile  bool
	changed chan struct{}
}

func newWatcher() *watcher {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return &watcher{}
	}
	w := &watcher{events: os.NewFile(uintptr(fd), "inotify"), fd: fd, changed: make(chan struct{}, 1)}
	go func() {
		buffer := make([]byte, 4096)
		for {
			if _, err := w.events.Read(buffer); err != nil {
				return
			}
			select {
			case w.changed <- struct{}{}:
			default:
			}
		}
	}()
	return w
}

// watch watches the file, or until it exists the nearest directory above it.
func (w *watcher) watch(path string) {
	if w.events != nil && !w.onFile {
		w.onFile = w.add(path, unix.IN_MODIFY|unix.IN_ATTRIB) // the second comes when it is replaced
	}
}

func (w *watcher) add(path string, mask uint32) bool {
	_, err := unix.InotifyAddWatch(w.fd, path, mask)
	if parent := filepath.Dir(path); errors.Is(err, unix.ENOENT) && parent != path && w.add(parent, unix.IN_CREATE|unix.IN_MOVED_TO) {
		_, err = unix.InotifyAddWatch(w.fd, path, mask) // it may have appeared meanwhile
	}
	return err == nil
}

func (w *watcher) close() {
	if w.events != nil {
		w.events.Close()
	}
}
