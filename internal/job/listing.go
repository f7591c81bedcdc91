package job

import (
	"time"

	"gpurun/internal/pool/state"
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

// What a back end can be asked to do with a job. They are also the words of a
// keeper's doorbell.
const (
	VerbCancel = "cancel" // to a sweep, with the number of a run that has not started: only that
	VerbSkip   = "skip"   // to a sweep: cancels a list of runs if none of them has started
	VerbHurry  = "hurry"  // a cancel with a grace period of at most so many nanoseconds
	VerbAmend  = "amend"  // with any of priority=N, limit=NANOSECONDS and max_parallel=N
	VerbPause  = "pause"
	VerbResume = "resume"
	VerbLend   = "lend"
	VerbVacate = "vacate"

	VerbAttach    = "attach"
	VerbInterrupt = "interrupt" // a Ctrl-C of one who has attached
)

// KeyOf names a job in the status.
func KeyOf(j status.Job) state.Key {
	if j.Run == nil {
		return state.NewKey(j.ID, 0)
	}
	return state.NewKey(j.ID, *j.Run)
}
