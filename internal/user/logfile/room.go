package logfile

import (
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// A log leaves a reserve free: a tenth of its disk, and 64 GiB at most. While the
// reserve is not free, the log is kept within an allowance, so that one which is
// small beside what is left loses nothing when others have filled the disk.
const (
	reserveShare = 10
	maxReserve   = 64 << 30

	allowanceShare = 32 // of the reserve, or of what is left of it
	minAllowance   = 256 << 10

	// A refusal shows a limit that cannot be asked for, such as a file server's quota.
	// The log gives most of its room back, and finds out much later whether it may grow again.
	refusedShare = 8
	refusedFor   = time.Hour

	// maxStep is the most that is written between two looks. Each may be a call to a file server.
	maxStep = 1 << 20
)

// disk is in bytes. Its size is 0 if that is unknown.
type disk struct{ size, free int64 }

func measureDisk(file *os.File) disk {
	var fs unix.Statfs_t
	if unix.Fstatfs(int(file.Fd()), &fs) != nil {
		return disk{}
	}
	return disk{size: int64(fs.Blocks) * fs.Frsize, free: int64(fs.Bavail) * fs.Frsize}
}

// allowance gives the most that a log of this size may hold on a disk that is short,
// and says whether this one is. What has been cut from the log counts as if it were
// still there. So a task that prints without end takes the disk only once, while a
// log that was squeezed by others grows again when they have made room.
func (d disk) allowance(size, cut int64) (most int64, short bool) {
	reserve := min(d.size/reserveShare, maxReserve)
	return max(min(d.free+size, reserve)/allowanceShare, minAllowance), d.size > 0 && d.free-cut < reserve
}

// room is what a Writer knows of its disk.
type room struct {
	measure   func(*os.File) disk
	unchecked int64 // bytes since the last look
	step      int64 // and before the next
	ceiling   int64 // after a refusal
	until     time.Time
	barred    error // why a log that must be cut cannot be. It takes no output meanwhile
}

// due counts output that is about to be written, and reports whether to look at the disk first.
func (r *room) due(bytes int) bool {
	r.unchecked += int64(bytes)
	return r.unchecked >= max(r.step, pieceSize/2)
}

func outOfRoom(err error) bool {
	return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) || errors.Is(err, unix.EFBIG)
}

// KeepRoom holds a log that nobody writes to the same rule.
func (w *Writer) KeepRoom() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.keepRoom(false)
}

// keepRoom cuts the log if it holds more than it may, and reports whether it has.
func (w *Writer) keepRoom(refused bool) bool {
	r, size := &w.room, sizeOf(w.file)
	r.unchecked, r.barred = 0, nil
	w.base = min(w.base, size) // another job with the same --log may have cut it
	size -= w.base
	if size <= minAllowance {
		return false
	}
	most, short := r.measure(w.file).allowance(size, w.gap.Bytes)
	r.step = min(most/allowanceShare, maxStep) // so that a thousand logs at once overshoot by less than the reserve
	if refused && (!short || size <= most) {
		r.ceiling, r.until = max(size/refusedShare, minAllowance), time.Now().Add(refusedFor)
	}
	if time.Now().Before(r.until) && (!short || r.ceiling < most) {
		most, short = r.ceiling, true
	}
	if !short || size <= most {
		return false
	}
	r.barred = w.cut(most/4, min(most/4, MaxTail), ForRoom)
	return r.barred == nil
}
