package job

import (
	"time"

	"gpurun/internal/data/state"
	"gpurun/status"
)

// Listing is a job that has not ended, as its back end knows it.
type Listing struct {
	Key       state.Key
	UID       int
	Name      string
	Submitted time.Time

	Holds    bool // it has GPUs
	Sweep    bool
	Reserve  bool
	Booking  bool // that has not begun
	ToCome   bool // it is a run that its sweep has yet to start
	Stranded bool // it waits for --restore
}

// KeyOf names a job in the status.
func KeyOf(j status.Job) state.Key {
	if j.Run == nil {
		return state.NewKey(j.ID, 0)
	}
	return state.NewKey(j.ID, *j.Run)
}
