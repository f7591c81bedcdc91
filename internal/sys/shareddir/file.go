package shareddir

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// ErrForeign means that a name leads to something that we did not put there: a
// link, a FIFO, a directory, or a file that is too large.
var ErrForeign = errors.New("not a file that gpurun made")

// OpenFile opens a plain file that has no other name. With os.O_CREATE a
// missing file is made, open to all users whatever the umask. os.O_TRUNC has no effect.
func (d *Dir) OpenFile(name string, flag int) (*os.File, error) {
	fd, _, err := d.open(name, flag)
	if err != nil {
		return nil, d.fail("open", name, err)
	}
	return os.NewFile(uintptr(fd), d.Path(name)), nil
}

// ReadFile reads a file of at most limit bytes.
func (d *Dir) ReadFile(name string, limit int64) ([]byte, error) {
	fd, size, err := d.open(name, unix.O_RDONLY)
	if err != nil {
		return nil, d.fail("open", name, err)
	}
	defer unix.Close(fd)
	if size > limit {
		return nil, d.fail("read", name, fmt.Errorf("%w: it has %d bytes, and the limit is %d", ErrForeign, size, limit))
	}
	data := make([]byte, size)
	for done := 0; done < len(data); {
		n, err := unix.Read(fd, data[done:])
		if err != nil {
			return nil, d.fail("read", name, err)
		}
		if n == 0 {
			return data[:done], nil
		}
		done += n
	}
	return data, nil
}

// Replace gives name new contents in one step: a reader or a crash meets the
// old or the new. Writers of one name must exclude each other.
func (d *Dir) Replace(name string, data []byte) error {
	draft := name + ".new"
	fd, err := d.createNew(draft, unix.O_WRONLY, 0o644)
	if errors.Is(err, unix.EEXIST) {
		if d.Remove(draft) != nil {
			_, _ = d.SetAside(draft) // if this fails too, so does the next line
		}
		fd, err = d.createNew(draft, unix.O_WRONLY, 0o644)
	}
	if err != nil {
		return d.fail("write", name, err)
	}
	err = errors.Join(writeAll(fd, data), unix.Close(fd))
	if err == nil {
		// ext4 starts disk I/O when a file is renamed over another, but not
		// when the two are exchanged.
		err = unix.Renameat2(d.fd, draft, d.fd, name, unix.RENAME_EXCHANGE)
		if err != nil {
			err = unix.Renameat(d.fd, draft, d.fd, name)
		}
	}
	_ = d.Remove(draft) // the next writer deals with a leftover
	return d.fail("write", name, err)
}

func writeAll(fd int, data []byte) error {
	for len(data) > 0 {
		n, err := unix.Write(fd, data)
		if err != nil {
			return err
		}
		data = data[n:]
	}
	return nil
}

const openFlags = unix.O_NOFOLLOW | unix.O_CLOEXEC | unix.O_NOCTTY

func (d *Dir) open(name string, flag int) (fd int, size int64, err error) {
	create := flag&unix.O_CREAT != 0
	// O_CREAT on another user's file trips fs.protected_regular, and nothing
	// may be truncated before it is checked.
	flag &^= unix.O_CREAT | unix.O_TRUNC
	for {
		// Without O_NONBLOCK a FIFO in the file's place would hang us.
		fd, err = unix.Openat(d.fd, name, flag|openFlags|unix.O_NONBLOCK, 0)
		if !create || !errors.Is(err, unix.ENOENT) {
			break
		}
		fd, err = d.createShared(name, flag)
		if !errors.Is(err, unix.EEXIST) {
			return fd, 0, err
		}
	}
	if errors.Is(err, unix.ELOOP) || errors.Is(err, unix.ENXIO) || errors.Is(err, unix.EISDIR) {
		err = ErrForeign
	}
	if err != nil {
		return -1, 0, err
	}
	var info unix.Stat_t
	err = unix.Fstat(fd, &info)
	if err == nil && (info.Mode&unix.S_IFMT != unix.S_IFREG || info.Nlink > 1) {
		err = ErrForeign
	}
	if err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_SETFL, flag&unix.O_APPEND)
	}
	if err != nil {
		unix.Close(fd)
		return -1, 0, err
	}
	return fd, info.Size, nil
}

// createShared makes a file that has its final mode by the time it has its name.
func (d *Dir) createShared(name string, flag int) (int, error) {
	draft := draftName(name)
	fd, err := d.createNew(draft, flag, 0o666)
	if err != nil {
		return -1, err
	}
	err = unix.Renameat2(d.fd, draft, d.fd, name, unix.RENAME_NOREPLACE)
	if err == nil {
		return fd, nil
	}
	unix.Close(fd)
	_ = d.Remove(draft)
	if unsupported(err) {
		return d.createNew(name, flag, 0o666)
	}
	return -1, err
}

func (d *Dir) createNew(name string, flag int, mode uint32) (int, error) {
	fd, err := unix.Openat(d.fd, name, flag|openFlags|unix.O_CREAT|unix.O_EXCL, mode)
	if err != nil {
		return -1, err
	}
	if err := unix.Fchmod(fd, mode); err != nil {
		unix.Close(fd)
		return -1, err
	}
	return fd, nil
}
