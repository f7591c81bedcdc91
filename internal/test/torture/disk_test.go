package torture

import (
	"strings"
	"time"
)

// mountDisk leaves room for the history, and for the records of jobs that are cut off.
func (m *machine) mountDisk() {
	size := 32<<20 + int64(*jobsFlag)<<10 + int64(forFlag.Seconds())<<19
	var err error
	m.disk, err = m.bed.MountPool(size)
	if err != nil {
		m.t.Logf("the disk is never full, since none can be mounted: %v", err)
	}
}

// fillDisk returns at once, so that signals come meanwhile.
func (m *machine) fillDisk(length time.Duration) {
	if m.disk == nil || m.full.Swap(true) {
		return
	}
	m.count("full disks")
	go func() {
		m.disk.Fill()
		for end := time.Now().Add(length); time.Now().Before(end); time.Sleep(2 * time.Millisecond) {
			m.disk.Fill() // what is removed makes room
		}
		m.disk.Free()
		m.full.Store(false)
	}()
}

// submitWhenThereIsRoom tries again after a refusal. The journal shows if the job has run all the same.
func (m *machine) submitWhenThereIsRoom(j *job) (code int, words string, err error) {
	for {
		code, words, err = m.submit(j)
		if code != exitRefused || j.id.Load() != 0 || !strings.Contains(words, "no space left on device") {
			return code, words, err
		}
		m.count("full disks: submissions refused")
		j.refused.Store(true)
		time.Sleep(100 * time.Millisecond)
	}
}

const exitRefused = 125
