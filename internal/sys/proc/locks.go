package proc

import (
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// LockHolder is the pid that holds a flock on the file, or 0.
func LockHolder(path string) (holder int) {
	// The kernel's list is read a page at a time, and shifts as other locks come and go.
	for try := 0; try < 3 && holder == 0; try++ {
		holder = listedHolder(path)
	}
	return holder
}

func listedHolder(path string) int {
	var info unix.Stat_t
	if unix.Stat(path, &info) != nil {
		return 0
	}
	// Overlay and btrfs report another device here than stat does, so the
	// inode alone has to do when no line has both.
	inode := fmt.Sprintf(":%d", info.Ino)
	exact := fmt.Sprintf("%02x:%02x%s", unix.Major(info.Dev), unix.Minor(info.Dev), inode)
	locks, _ := slurp("/proc/locks")
	holder := 0
	for line := range strings.Lines(string(locks)) {
		fields := strings.Fields(line)
		if len(fields) > 5 && fields[1] == "FLOCK" && strings.HasSuffix(fields[5], inode) {
			holder, _ = strconv.Atoi(fields[4])
			if fields[5] == exact {
				break
			}
		}
	}
	return holder
}
