package slurm

import (
	"fmt"
	"os"
	"time"

	"gpurun/internal/backend/slurm/node"
)

// sends reports whether the job may run on a node that shares no file with this
// host. Any other needs the home anyway.
func (j *submission) sends() bool { return j.Foreground && j.spec.Nodes == 0 }

// A sender takes this program to a node that has found no gpurun, and has said so in
// the job's comment. `srun --bcast` would cost every job the transfer, and would
// fail those whose node has another architecture.
type sender struct {
	client
	files   node.Files
	comment string
	say     func(string)
}

// pleaTimeout is how long after a job's start its node may still ask.
const pleaTimeout = 2 * time.Minute

// standBy returns once the node has a gpurun, or srun is gone.
func (s sender) standBy(gone <-chan struct{}) {
	began := time.Now()
	var started time.Time
	for started.IsZero() || time.Since(started) < pleaTimeout {
		rest := pause(began)
		if !started.IsZero() {
			rest = time.Since(started)
		}
		select {
		case <-gone:
			return
		case <-time.After(max(rest, time.Second)):
		}
		if s.files.Read(node.ResultName) != "" {
			return
		}
		rows, _ := s.rows() // or next time
		for _, r := range rows {
			if r.comment == s.comment+node.PleaSuffix {
				s.send(r.id)
				return
			}
			if r.comment == s.comment && r.phase() != "waiting" && started.IsZero() {
				started = time.Now()
			}
		}
	}
}

func (s sender) send(id string) {
	if _, err := s.ask("sbcast", "--jobid="+
		id, fmt.Sprintf("/proc/%d/exe", os.Getpid()), node.ParcelPath(s.comment)); err != nil {
		s.say("warning: cannot send gpurun to the node: " + err.Error())
	}
	_, _ = s.ask("scontrol", "update", "JobId="+id, "Comment="+s.comment) // or the node tires of waiting
}
