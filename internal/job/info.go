package job

import (
	"strings"

	"gpurun/internal/job/sweep"
	"gpurun/internal/pool/state"
	"gpurun/internal/view/display"
)

// Info is what others may see of the job.
func (s *Spec) Info() state.Info {
	cut := func(text string) string { return strings.ToValidUTF8(text[:min(len(text), 1024)], "?") }
	return state.Info{Name: cut(s.Name), Command: display.Mask(s.Args), Dir: cut(s.Dir), Submitted: s.Submitted, Params: s.Params, Commit: s.Commit}
}

// Run is the spec of one of a sweep's runs.
func (s Spec) Run(plan *sweep.Plan, run int64) *Spec {
	s.Sweep, s.Runs, s.After, s.AfterAny = "", nil, nil, nil
	s.Args, s.Shell = plan.Args(int(run), s.Args, s.Shell), s.Shell || len(plan.Lines) > 0
	s.Params = plan.Params(int(run))
	s.Log, s.Name = plan.Fill(int(run), s.Log), s.RunName(plan, run)
	return &s
}

// RunName is the sweep's name with the run's values in it, or else those values.
func (s *Spec) RunName(plan *sweep.Plan, run int64) string {
	if name := plan.Fill(int(run), s.Name); name != "" {
		return name
	}
	return strings.Join(display.Mask(strings.Fields(plan.Label(int(run)))), " ")
}
