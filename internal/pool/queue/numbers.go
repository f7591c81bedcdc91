package queue

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"gpurun/internal/data/history"
	"gpurun/internal/data/state"
	"gpurun/internal/sys/shareddir"
)

// Two numbers outlive a reboot, each in a file of its own.
const (
	lastIDName   = "last_id"
	declaredName = "pool"
)

func (q *Queue) readNumber(name string, most int64) int64 {
	dir, err := q.Lasting()
	if err != nil {
		return 0
	}
	data, _ := dir.ReadFile(name, 64) // a file that is missing or spoilt counts as 0
	n, _ := strconv.ParseInt(strings.TrimSpace(string(data)), 10, 64)
	if n < 0 || n > most {
		return 0
	}
	return n
}

func (q *Queue) declared() int { return int(q.readNumber(declaredName, state.MaxGPUs)) }

func (q *Queue) lastID() int64 {
	last := q.readNumber(lastIDName, state.MaxID)
	if dir, err := q.Lasting(); err == nil {
		if recorded := history.LastID(dir); recorded <= state.MaxID {
			last = max(last, recorded)
		}
	}
	return last
}

// KnowID keeps an id from being handed out again.
func (tx *Tx) KnowID(id int64) {
	if id <= state.MaxID {
		tx.LastID = max(tx.LastID, id)
	}
}

// NewID hands out the next job id, which is above floor.
func (tx *Tx) NewID(floor int64) int64 {
	tx.KnowID(floor)
	tx.LastID++
	if err := tx.q.withLastID(func(file *os.File) error {
		_, err := file.WriteAt(fmt.Appendf(nil, "%-19d\n", tx.LastID), 0) // in place: it is on every job's path
		return err
	}); err != nil {
		tx.warn("job ids may be used again after a reboot: " + err.Error())
	}
	return tx.LastID
}

// SyncLastID makes sure that not even a power cut brings an id back.
func (q *Queue) SyncLastID() error { return q.withLastID((*os.File).Sync) }

func (q *Queue) withLastID(use func(*os.File) error) error {
	dir, err := q.Lasting()
	if err != nil {
		return err
	}
	file, err := dir.OpenFile(lastIDName, os.O_WRONLY|os.O_CREATE)
	if errors.Is(err, shareddir.ErrForeign) || errors.Is(err, os.ErrPermission) {
		_, err = dir.SetAside(lastIDName)
		if err == nil {
			file, err = dir.OpenFile(lastIDName, os.O_WRONLY|os.O_CREATE)
		}
	}
	if err != nil {
		return err
	}
	return errors.Join(use(file), file.Close())
}
