package testbed

import (
	"fmt"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// Disk is a small file system under a Bed's pool. A nil one always has room.
type Disk struct {
	mu     sync.Mutex
	filler *os.File // has no name, so that the pool's directory is as gpurun has left it
	size   int64
}

// MountPool gives the pool a Disk of so many bytes. It takes root, and comes before the first gpurun.
func (b *Bed) MountPool(size int64) (*Disk, error) {
	pool := b.Path("pool")
	if err := os.Mkdir(pool, 0o777); err != nil {
		return nil, err
	}
	if err := unix.Mount("small", pool, "tmpfs", 0, fmt.Sprintf("size=%d,mode=0777", size)); err != nil {
		return nil, os.NewSyscallError("mount", err)
	}
	b.t.Cleanup(func() { check(b.t, unix.Unmount(pool, unix.MNT_DETACH)) })
	filler, err := os.OpenFile(pool, os.O_WRONLY|unix.O_TMPFILE, 0o600)
	if err != nil {
		return nil, err
	}
	b.t.Cleanup(func() { filler.Close() })
	return &Disk{filler: filler}, nil
}

// Fill takes all the room that there is now.
func (d *Disk) Fill() {
	if d == nil {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	var room unix.Statfs_t
	fd := int(d.filler.Fd())
	for unix.Fstatfs(fd, &room) == nil && room.Bavail > 0 {
		more := int64(room.Bavail+1) / 2 * room.Bsize // half, since others take some meanwhile
		if unix.Fallocate(fd, 0, d.size, more) == nil {
			d.size += more
		}
	}
}

// Free gives it back.
func (d *Disk) Free() {
	if d == nil {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.size = 0
	_ = d.filler.Truncate(0) // fails only once the test has ended
}
