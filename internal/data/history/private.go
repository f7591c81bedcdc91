package history

import (
	"slices"
	"strconv"
	"strings"

	"gpurun/internal/text/display"
)

// This file keeps out of the history what other users may not see. Every line
// passes through it as it is written, and again as it is read, since the first
// releases wrote more.

// Hiding masks the secrets in the record's words about the job. A new field that may
// quote the command needs its line here.
func (r Line) Hiding(secrets display.Secrets) Line {
	if len(secrets) == 0 {
		return r
	}
	r.Reason, r.Changed = secrets.Hide(r.Reason), slices.Clone(r.Changed)
	for i, file := range r.Changed {
		r.Changed[i] = secrets.Hide(file)
	}
	return r
}

// Skipped reports whether it is a sweep's run that was cancelled before it started.
// Only its owner may see its values, and has them from the sweep's spec.
func (r Line) Skipped() bool { return r.Run > 0 && r.State == Cancelled && r.Started.IsZero() }

// Withheld is the record without the values of a run that was skipped.
func (r Line) Withheld() Line {
	if !r.Skipped() {
		return r
	}
	// A file's lines have no values, nor have the runs that the first release recorded.
	if len(r.Params) > 0 || r.Name == "" || strings.Contains(r.Name, "=") {
		r.Name = display.Masked
	}
	r.Command, r.Params = nil, nil
	return r
}

// wordless is the record without any text that could hold a secret, and so needs no masking.
// It lists what stays, so that a new field is left out.
func (r Line) wordless() Line {
	return Line{
		ID: r.ID, Run: r.Run, UID: r.UID, User: r.User, State: r.State, SlurmID: r.SlurmID,
		Submitted: r.Submitted, Started: r.Started, Ended: r.Ended, Ran: r.Ran, Idle: r.Idle,
		Num: r.Num, GPUs: r.GPUs, Share: r.Share, Runs: r.Runs, CauseClass: r.CauseClass, Suspects: r.Suspects,
		Reservation: r.Reservation, Nested: r.Nested, Preemptible: r.Preemptible,
		MeanUtilization: r.MeanUtilization, EnergyJoules: r.EnergyJoules,
	}
}

// remasked applies today's rules to a line that was not written under them, as far as
// the line itself can tell. A value that is missing from a masked command is taken to
// be what was masked there.
func (r Line) remasked() Line {
	if r.Masked {
		return r
	}
	secrets := display.SecretsIn(r.Command...).With(display.SecretsInText(r.Name)...).With(display.SecretsInText(r.Dir)...)
	command := strings.Join(r.Command, " ")
	for i, param := range r.Params {
		secrets = secrets.With(display.SecretsIn(param)...)
		name, value, _ := strings.Cut(param, "=")
		value, cut := strings.CutSuffix(value, "…")
		if !strings.Contains(command, display.Masked) || !maskedIn(command, i, name, value) {
			continue
		}
		if before, _, found := strings.Cut(r.Name, value); found && cut {
			r.Name = before + display.Masked
		}
		r.Params[i] = name + "=" + display.Masked
		r.Name, secrets = strings.Replace(r.Name, param, r.Params[i], 1), secrets.With(value)
	}
	if len(secrets) == 0 {
		return r
	}
	r.Name, r.Dir, r.Command = secrets.MaskText(r.Name), secrets.MaskText(r.Dir), secrets.Mask(r.Command)
	for i, param := range r.Params {
		if name, value, found := strings.Cut(param, "="); found {
			r.Params[i] = name + "=" + secrets.Hide(value)
		}
	}
	return r.Hiding(secrets)
}

// maskedIn guesses whether the value of a run's param is what was masked in its command.
func maskedIn(command string, index int, name, value string) bool {
	if strings.Contains(value, display.Masked) || len(value) < 6 && strings.Trim(value, "0123456789") == "" {
		return false // a small number more likely counts repetitions
	}
	// A script gets an awkward value through a variable, so there it is the use that goes missing.
	variable := "gpurun" + strconv.Itoa(index+1) + "_" + strings.NewReplacer(".", "_", "-", "_").Replace(name)
	if strings.Contains(command, variable+"=") {
		return !strings.Contains(command, "${"+variable+"}")
	}
	return !strings.Contains(command, value)
}
