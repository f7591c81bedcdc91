package logfile

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// followPoll covers a user who is out of inotify instances, and file systems that
// send no events.
const followPoll = 500 * time.Millisecond

func (r *reader) follow(out io.Writer, done <-chan struct{}, changes *watcher, poll time.Duration) error {
	ticker := time.NewTicker(poll)
	defer ticker.Stop()
	for {
		changes.watch(r.path) // before the copy, so that no write falls between the two
		file := r.file
		if err := r.copyTo(out); err != nil {
			return err
		}
		if r.file != file {
			changes.onFile = false
			continue
		}
		select {
		case <-done:
			return r.copyTo(out)
		case <-changes.changed:
		case <-ticker.C:
		}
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
	if parent := filepath.Dir(path); errors.Is(err, unix.ENOENT) && parent != path {
		w.add(parent, unix.IN_CREATE|unix.IN_MOVED_TO)
		_, err = unix.InotifyAddWatch(w.fd, path, mask) // it may have appeared meanwhile
	}
	return err == nil
}

func (w *watcher) close() {
	if w.events != nil {
		w.events.Close()
	}
}
