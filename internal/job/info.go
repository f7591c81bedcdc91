package job

import (
	"cmp"
	"slices"
	"strings"

	"gpurun/internal/data/history"
	"gpurun/internal/data/state"
	"gpurun/internal/job/sweep"
	"gpurun/internal/text/display"
)

// This file makes a job's public face. Whatever is masked in one of its fields is
// masked in all, so nothing of a spec may reach other users by another way.

// secrets lists all that is masked anywhere in the job.
func (s *Spec) secrets() display.Secrets {
	return s.Secrets.With(slices.Concat(display.SecretsIn(s.Args...), display.SecretsInText(s.Name),
		display.SecretsInText(s.Dir))...)
}

// HasSecrets reports whether anything is masked in the job.
func (s *Spec) HasSecrets() bool { return len(s.secrets()) > 0 }

// Info is what others may see of the job.
func (s *Spec) Info() state.Info {
	secrets, command := s.secrets(), s.Shown
	if command == nil {
		command = secrets.Mask(s.Args)
	}
	public := func(text string) string {
		text = secrets.MaskText(text)
		return strings.ToValidUTF8(text[:min(len(text), 1024)], "?")
	}
	info := state.Info{Name: public(s.Name), Command: command, Dir: public(s.Dir), Submitted: s.Submitted, Params: s.Params}
	if s.Copy != "" { // or only its start can tell
		info.Commit, info.Dirty = s.Commit, s.Dirty
	}
	return info
}

// Public masks the job's secrets in what its record has besides its Info.
func (s *Spec) Public(r history.Line) history.Line {
	r = r.Hiding(s.secrets())
	r.Masked = true
	return r
}

// Run is the spec of one of a sweep's runs.
func (s Spec) Run(plan *sweep.Plan, run int64) *Spec {
	face := s.face(plan, run)
	s.Sweep, s.Runs, s.After, s.AfterAny = "", nil, nil, nil
	s.Name, s.Params, s.Secrets = face.Name, face.Params, face.Secrets
	s.Shown = face.Secrets.Mask(plan.Args(int(run), face.Template, s.Shell))
	s.Args, s.Shell = plan.Args(int(run), s.Args, s.Shell), s.Shell || len(plan.Lines) > 0
	s.Log = plan.Fill(int(run), s.Log)
	return &s
}

func (s *Spec) face(plan *sweep.Plan, run int64) sweep.Face {
	return plan.Face(int(run), s.Args, s.Name, s.Secrets.With(display.SecretsInText(s.Dir)...))
}

// RunName is the name by which everybody knows a run.
func (s *Spec) RunName(plan *sweep.Plan, run int64) string { return s.face(plan, run).Name }

// RunParams is the run's values as everybody sees them.
func (s *Spec) RunParams(plan *sweep.Plan, run int64) []string { return s.face(plan, run).Params }

// OwnName is the name of the job or of a run with nothing masked, by which its owner may ask for it.
func (s *Spec) OwnName(plan *sweep.Plan, run int64) string {
	if plan == nil || run < 1 || run > int64(plan.Len()) {
		return s.Name
	}
	return cmp.Or(plan.Fill(int(run), s.Name), plan.Label(int(run)))
}
