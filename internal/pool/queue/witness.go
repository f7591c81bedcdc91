package queue

import (
	"os"

	"gpurun/internal/sys/shareddir"
)

// A witness is an empty file that stands in for a mark which a job's home would
// not take. Anyone could make one, so it may only ever keep a job from running.

func (q *Queue) witnessBoxes() []*shareddir.Dir {
	if lasting, err := q.Lasting(); err == nil {
		return []*shareddir.Dir{lasting, q.dir}
	}
	return []*shareddir.Dir{q.dir}
}

// Witness leaves one, where it will outlive a reboot if it can.
func (q *Queue) Witness(name string) (err error) {
	for _, dir := range q.witnessBoxes() {
		var file *os.File
		if file, err = dir.OpenFile(name, os.O_WRONLY|os.O_CREATE); err == nil {
			return file.Close()
		}
	}
	return err
}

// Witnessed reports whether there is one.
func (q *Queue) Witnessed(name string) (found bool) {
	for _, dir := range q.witnessBoxes() {
		_, err := os.Lstat(dir.PinnedPath(name))
		found = found || err == nil
	}
	return found
}

// Dismiss removes it.
func (q *Queue) Dismiss(name string) {
	for _, dir := range q.witnessBoxes() {
		_ = dir.Remove(name) // there is seldom one
	}
}
