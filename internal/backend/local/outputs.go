package local

import (
	"os"
	"slices"

	"gpurun/internal/data/state"
	"gpurun/internal/job"
	"gpurun/internal/task/program"
	"gpurun/internal/task/snapshot"
)

// Under --snapshot a task's outputs must reach the real tree before anybody acts on its end.
// Its keeper sees to that. Since that may be killed, so does whoever reads the verdict from the
// record, and any job that follows it.

func (k *keeper) dependencies() []state.Key {
	return slices.Concat(k.follows, k.Spec.After, k.Spec.AfterAny)
}

// undelivered lists the snapshots of the jobs that this one follows, and whose records are still open.
func (k *keeper) undelivered() map[state.Key]snapshot.Hold {
	holds := map[state.Key]snapshot.Hold{}
	for _, key := range k.dependencies() {
		id, _ := key.Split()
		if r, err := openRecord(k.queue, os.Geteuid(), id); err == nil {
			holds[key] = snapshot.Hold(r.Spec.Copy)
			r.Close()
		}
	}
	return holds
}

// enterSnapshot runs apart from the loop. It gives the spec by which to find and read the command.
func (a *attempt) enterSnapshot(l *look, spec *job.Spec) *job.Spec {
	for key, hold := range l.awaited {
		hold.Deliver(string(key))
	}
	if spec.Copy == "" || a.failure != nil {
		return spec
	}
	inside, unmapped, err := snapshot.Enter(spec.Command, len(a.follows)+len(spec.After)+len(spec.AfterAny) > 0)
	if err != nil {
		a.failure = &program.Error{Code: job.ExitRefused, Cause: err.Error()}
		return spec
	}
	l.inside, l.unmapped = &inside, unmapped
	there := *spec
	there.Command, there.Detached = inside, true // its keeper is elsewhere
	return &there
}

// taskEnv is the environment before the job's own variables are added.
func (a *attempt) taskEnv() job.Env {
	if a.look.inside != nil {
		return a.look.inside.Env
	}
	return a.Spec.Env
}

func (a *attempt) keepPublishing() {
	if hold := snapshot.Hold(a.Spec.Copy); hold != "" {
		go hold.KeepPublishing(func() bool {
			running := make(chan bool, 1)
			return a.Post(func() { running <- a.underWay() }) && <-running
		})
	}
}

// deliverOutputs may take long, so it holds no GPU.
func (k *keeper) deliverOutputs() {
	if k.Spec.Copy == "" {
		return
	}
	if k.attempt != nil {
		k.release()
	}
	receipt := snapshot.Hold(k.Spec.Copy).Deliver(string(k.Key))
	if k.Kind != job.Run { // whose snapshot has the other runs' outputs too
		k.Outcome = receipt.Judge(k.Outcome)
	}
	k.Remarks = append(k.Remarks, receipt.Tell(k.Outcome, k.Console.Say)...)
}

// releaseSnapshot is for a job that is in the history, and whose record is about to go.
func (k *keeper) releaseSnapshot() {
	if k.Spec.Copy != "" && k.Kind != job.Run {
		snapshot.Hold(k.Spec.Copy).Release(string(k.Key))
	}
}

// delivered is the finding on a job that is Over, once its outputs have been moved.
func (f finding) delivered() finding {
	receipt := snapshot.Hold(f.record.Spec.Copy).Deliver(string(f.key()))
	if f.run == 0 {
		f.Outcome = receipt.Judge(f.Outcome)
	}
	f.Outcome.Reason = (&job.Machine{Outcome: f.Outcome, Remarks: receipt.Tell(f.Outcome, func(string) {})}).Reason()
	return f
}

func (f finding) releaseSnapshot() {
	if hold := snapshot.Hold(f.record.Spec.Copy); hold != "" {
		hold.Release(string(f.key()))
	}
}

// IsKernel reports whether Jupyter has started the job as a kernel.
func (*Backend) IsKernel(spec *job.Spec) bool { return jupyter(spec) != 0 }
