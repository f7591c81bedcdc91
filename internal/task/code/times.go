package code

import (
	"path"
	"time"

	"golang.org/x/sys/unix"
)

// since does not believe a time in the future, which a file server's clock has given.
func since(moment, changed time.Time) bool {
	return changed.After(moment) && changed.Before(time.Now())
}

// bornAfter says no where the file system cannot tell.
func bornAfter(file string, moment time.Time) bool {
	var info unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, file, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_BTIME, &info)
	born := time.Unix(info.Btime.Sec, int64(info.Btime.Nsec))
	return err == nil && info.Mask&unix.STATX_BTIME != 0 && since(moment, born)
}

// parentChanged is the latest time at which a file that is gone can have been removed.
func parentChanged(top, name string) time.Time {
	var info unix.Stat_t
	for dir := path.Dir(name); unix.Stat(top+"/"+dir, &info) != nil && dir != "."; {
		dir = path.Dir(dir)
	}
	return time.Unix(info.Ctim.Unix())
}

// AwaitClock returns once a file that is written would be dated after that moment,
// which takes a few milliseconds at most.
func AwaitClock(moment time.Time) {
	for range 20 {
		var now unix.Timespec
		if unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &now) != nil || time.Unix(now.Unix()).After(moment) {
			return
		}
		time.Sleep(time.Millisecond / 2)
	}
}
