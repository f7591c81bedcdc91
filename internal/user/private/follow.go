package private

import (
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

// Follow copies a log to out as it grows, from the offset from. The log need not
// exist yet. Once done is closed, Follow copies the rest and returns.
func Follow(path string, from int64, out io.Writer, done <-chan struct{}) error {
	changes := newWatcher()
	defer changes.close()
	return follow(path, from, out, done, changes, followPoll)
}

func follow(path string, from int64, out io.Writer, done <-chan struct{}, changes *watcher, poll time.Duration) error {
	log := tail{path: path, offset: max(from, 0)}
	defer log.close()
	ticker := time.NewTicker(poll)
	defer ticker.Stop()
	for {
		changes.watch(path) // before the copy, so that no write falls between the two
		if err := log.copyTo(out); err != nil {
			return err
		}
		select {
		case <-done:
			return log.copyTo(out)
		case <-changes.changed:
		case <-ticker.C:
		}
	}
}

type tail struct {
	path         string
	file         *os.File
	offset, size int64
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
	copied, err := io.Copy(out, io.NewSectionReader(t.file, t.offset, size-t.offset))
	t.offset += copied
	return err
}

func (t *tail) close() {
	if t.file != nil {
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
		w.onFile = w.add(path, unix.IN_MODIFY)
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
