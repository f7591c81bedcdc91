package state

import "cmp"

// Phase is where a job stands in the queue. Only this file changes it.
type Phase string

// A job waits, is offered GPUs, and takes them up by running or reserving.
const (
	Waiting  Phase = ""
	Offered  Phase = "offered"
	Running  Phase = "running"
	Paused   Phase = "paused"
	Stopping Phase = "stopping"
	Reserved Phase = "reserved" // has no process; ends at its Limit
)

// Offer grants the job GPUs, which it has yet to take up.
func (j *Job) Offer(gpus []string, now Time) { j.Phase, j.GPUs, j.Since = Offered, gpus, now }

// Retract takes back the job's offer, if it has one.
func (j *Job) Retract() {
	if j.Phase == Offered {
		j.Phase, j.GPUs = Waiting, nil
	}
}

// Call gives the job until the deadline to answer. An earlier call that it has
// not answered still stands, however often its offer is withdrawn and made anew.
func (j *Job) Call(deadline Time) {
	if j.AnswerBy == 0 || deadline < j.AnswerBy {
		j.AnswerBy = deadline
	}
}

// PassOver leaves a job that does not answer out of the plans, until it does.
func (j *Job) PassOver() {
	j.Away, j.AnswerBy = true, 0
	j.Retract()
}

// Enter moves the job to another phase, and keeps count of its running time.
func (j *Job) Enter(phase Phase, note string, now Time) {
	j.Ran, j.Since = j.Elapsed(now), now
	j.Phase, j.Note, j.AnswerBy = phase, note, 0
}

// StartRun moves a sweep's offer to a new entry, for one of its runs. That answers
// the offer, however late, so it does not lapse. If it has been withdrawn, the run
// has still won its turn, and later runs do not pass it.
func (s *State) StartRun(sweep, run *Job, now Time) {
	run.Offer(sweep.GPUs, now)
	run.Kind, run.AtFront = sweep.Kind, true
	sweep.Retract()
	sweep.NextSince, sweep.AnswerBy = 0, 0
	sweep.Sweep.Left--
	sweep.Sweep.Began = cmp.Or(sweep.Sweep.Began, now)
	if s.Head == sweep.Key {
		s.Head = ""
	}
	s.Jobs = append(s.Jobs, run)
}
