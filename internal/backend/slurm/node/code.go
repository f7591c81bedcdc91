package node

import (
	"os"
	"path/filepath"
	"slices"
	"time"

	"gpurun/internal/job"
	"gpurun/internal/task/code"
	"gpurun/internal/task/snapshot"
	"gpurun/internal/user/private"
)

// lookTimeout is how long a start waits to learn what has changed, so that the log can begin with it.
const lookTimeout = time.Second

func (a *attempt) store() *private.Store { return private.At(filepath.Dir(a.Dir)) }

// findCode moves the job into its snapshot if it has one, and writes down which code it starts on.
func (a *attempt) findCode() error {
	dependencies := slices.Concat(a.Spec.After, a.Spec.AfterAny)
	for _, key := range dependencies {
		id, _ := key.Split()
		if spec, err := a.store().Spec(id); err == nil {
			snapshot.Hold(spec.Copy).Deliver(string(key)) // its node may have been killed before it could
		}
	}
	hold := snapshot.Hold(a.Spec.Copy)
	if hold == "" {
		a.lookAtCode()
		return nil
	}
	inside, unmapped, err := snapshot.Enter(a.Spec.Command, len(dependencies) > 0)
	if err != nil {
		return err
	}
	for _, warning := range unmapped {
		a.console.Say("warning: " + warning)
	}
	a.Spec.Command = inside
	a.saveReport(hold.Report())
	go hold.KeepPublishing(func() bool { return true })
	return nil
}

func (a *attempt) lookAtCode() {
	if a.rank > 0 {
		return
	}
	project := &code.Project{Places: func() (string, string) {
		if !a.hasDir() {
			return "", ""
		}
		return a.store().CodePlaces(a.ID)
	}}
	var began time.Time
	if a.Run > 0 {
		began = time.UnixMilli(a.Spec.Submitted) // other runs may have started since
	}
	start, done := code.Begin(new(*a.Spec), a.number == 1, began), make(chan struct{})
	go func() {
		defer close(done)
		report := project.Finish(start)
		if len(report.Changed) > 0 && (a.Batch || !a.Spec.Quiet) {
			a.console.Say(code.Warning(a.key, report.Changed))
		}
		a.saveReport(report)
	}()
	select {
	case <-done:
	case <-time.After(lookTimeout):
	}
}

func (a *attempt) hasDir() bool {
	_, err := os.Stat(a.Dir)
	return err == nil
}

func (a *attempt) saveReport(report code.Report) {
	report.Submitted = a.Spec.Submitted
	if a.rank <= 0 && (report.Commit != "" || len(report.Changed) > 0) && a.hasDir() {
		_ = report.Save(a.store().DiffPath(a.ID, a.Run)) // the record then says nothing of it
	}
}

// deliverOutputs comes before Slurm learns of the end, and starts the jobs that follow.
func (a *attempt) deliverOutputs(o job.Outcome, remarks []string) (job.Outcome, []string) {
	if a.rank != noRank { // other nodes may still be writing
		return o, remarks
	}
	receipt := snapshot.Hold(a.Spec.Copy).Deliver(string(a.key))
	if a.Run == 0 {
		o = receipt.Judge(o)
	}
	return o, append(remarks, receipt.Tell(o, a.console.Say)...)
}
