package queue

import (
	"hash/fnv"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"gpurun/internal/data/state"
)

// Leases go with the live directory. So a keeper whose job holds GPUs also shows itself outside it, by a
// read lock on one byte of the directory above. The pool's name picks a range of bytes, and the job one of
// them. Any user can take and test such a lock, it needs no file, and it ends with its process.
//
// Where the file system has no such locks, nobody is seen, and only the driver protects the job.

const presenceRange = 1 << 32

func (q *Queue) firstPresenceByte() int64 {
	hash := fnv.New32a()
	hash.Write([]byte(filepath.Base(q.Paths.Live)))
	return int64(hash.Sum32()>>2) * presenceRange
}

// presenceByte goes by when the job joined, since a job whose id was taken gets another.
func (q *Queue) presenceByte(j *state.Job) int64 { return q.firstPresenceByte() + int64(uint32(j.At)) }

func (q *Queue) openAbove() (int, error) {
	return unix.Open(filepath.Dir(q.Paths.Live), unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
}

// presence is a member's lock, if it has one.
type presence struct {
	shown bool
	fd    int
}

// showPresence takes the lock or lets it go, as the job's entry now is.
func (m *Member) showPresence() {
	switch {
	case m == nil || m.entry == nil:
	case marksOf(m.entry) != holding || m.entry.Reserve:
		m.presence.hide()
	case !m.presence.shown:
		fd, err := m.q.openAbove()
		if err != nil {
			return
		}
		lock := unix.Flock_t{Type: unix.F_RDLCK, Start: m.q.presenceByte(m.entry), Len: 1}
		_ = unix.FcntlFlock(uintptr(fd), unix.F_OFD_SETLK, &lock) // see above
		m.presence = presence{shown: true, fd: fd}
	}
}

func (p *presence) hide() {
	if p.shown {
		unix.Close(p.fd)
		p.shown = false
	}
}

// awaitUnlisted keeps a new state from granting anything while a job that holds GPUs is not back in it.
func (tx *Tx) awaitUnlisted() {
	switch {
	case !tx.begun && tx.Quiet == 0:
	case len(tx.Missing) > 0: // their leases are still there, and tell more
	case tx.someoneUnlisted():
		tx.Quiet = tx.Now.Add(rebuildTime)
	case tx.Quiet <= tx.Now:
		tx.Quiet = 0
	}
}

// someoneUnlisted looks for a lock between those of the jobs in the state.
func (tx *Tx) someoneUnlisted() bool {
	fd, err := tx.q.openAbove()
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	from := tx.q.firstPresenceByte()
	bounds := []int64{from + presenceRange}
	for _, j := range tx.Jobs {
		if j.Holds() || tx.self.is(j.Key) {
			bounds = append(bounds, tx.q.presenceByte(j))
		}
	}
	slices.Sort(bounds)
	for _, bound := range bounds {
		if bound > from && presenceIn(fd, from, bound-from) {
			return true
		}
		from = bound + 1
	}
	return false
}

func presenceIn(fd int, start, length int64) bool {
	lock := unix.Flock_t{Type: unix.F_WRLCK, Start: start, Len: length}
	err := unix.FcntlFlock(uintptr(fd), unix.F_OFD_GETLK, &lock)
	return err == nil && lock.Type == unix.F_RDLCK && lock.Len == 1 // a longer one is another program's
}
