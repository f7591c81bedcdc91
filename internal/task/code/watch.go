package code

import (
	"encoding/binary"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// A watch has the kernel say when a survey's code is touched, which spares each run of a sweep a pass.
//
// A directory that is made later is not watched. Code in it has no effect until
// a known file has been changed to use it, and that brings a new survey.
type watch struct {
	fd     int
	dirs   map[int32]string
	buffer []byte
}

const zfs = 0x2fc12fc1

// newWatch gives nil where files can change without this kernel's knowing, as on NFS.
func newWatch(top string) *watch {
	local := []int64{unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC,
		unix.TMPFS_MAGIC, unix.OVERLAYFS_SUPER_MAGIC, unix.BCACHEFS_SUPER_MAGIC, zfs}
	var disk unix.Statfs_t
	if unix.Statfs(top, &disk) != nil || !slices.Contains(local, disk.Type) {
		return nil
	}
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil
	}
	return &watch{fd: fd, dirs: map[int32]string{}, buffer: make([]byte, 16<<10)}
}

func (w *watch) close() { unix.Close(w.fd) }

// cover watches the survey's directories, and reports whether they all were already.
func (w *watch) cover(s *survey) (already bool, err error) {
	const events = unix.IN_MODIFY | unix.IN_ATTRIB | unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVE |
		unix.IN_DELETE_SELF | unix.IN_MOVE_SELF
	already = true
	for _, dir := range s.Dirs {
		number, err := unix.InotifyAddWatch(w.fd, s.Top+"/"+dir, events)
		if err == unix.ENOENT { //nolint:errorlint // a bare errno
			continue // its parent tells if it comes back
		}
		if err != nil {
			return false, err
		}
		already = already && w.dirs[int32(number)] == dir
		w.dirs[int32(number)] = dir
	}
	return already, nil
}

// quiet reports whether no code has been touched since it was last asked.
func (w *watch) quiet(s *survey) bool {
	quiet := true
	for {
		n, _ := unix.Read(w.fd, w.buffer) // it fails once there is no more
		if n <= 0 {
			return quiet
		}
		for events := w.buffer[:n]; len(events) > 0; {
			number, mask := int32(binary.NativeEndian.Uint32(events)), binary.NativeEndian.Uint32(events[4:])
			end := unix.SizeofInotifyEvent + binary.NativeEndian.Uint32(events[12:])
			name := strings.TrimRight(string(events[unix.SizeofInotifyEvent:end]), "\x00")
			quiet, events = quiet && !s.minds(w.dirs[number], name, mask), events[end:]
		}
	}
}

func (s *survey) minds(dir, name string, mask uint32) bool {
	file := path.Join(dir, name)
	switch {
	case s == nil || name == "": // the directory itself, or events were lost
		return true
	case mask&unix.IN_ISDIR != 0:
		return has(s.Dirs, file)
	}
	return has(s.Files, file) || isCode(File{Path: file}, true)
}
