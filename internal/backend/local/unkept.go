package local

import (
	"fmt"
	"os"

	"gpurun/internal/data/state"
	"gpurun/internal/pool/queue"
)

// This file has the words for a sweep whose keeper has been killed. It stays in the queue
// until the runs under way have ended, and can be restored only then.

// Unkept reports whether a job in the queue is such a sweep.
func Unkept(q *queue.Queue, j *state.Job) bool { return j.Sweep != nil && j.Away && !q.Alive(j.Key) }

// UnkeptReason says why no more of its runs start.
func UnkeptReason(j *state.Job) string {
	if j.Sweep.Left == 0 {
		return "its gpurun process was killed, but its last runs go on"
	}
	return "its gpurun process was killed; use gpurun --restore once the runs under way have ended"
}

// notYetRestorable tells of each of the user's that has runs left.
func notYetRestorable(q *queue.Queue, s *state.State) (lines []string) {
	for _, j := range s.Jobs {
		if j.UID == os.Geteuid() && Unkept(q, j) && j.Sweep.Left > 0 && j.Cancelled == "" {
			lines = append(lines, fmt.Sprintf("job %s has lost its gpurun process, and still has runs under way; "+
				"to queue the rest after them, use gpurun --wait %[1]s; gpurun --restore", j.Key))
		}
	}
	return lines
}
