package cli

import (
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"gpurun/internal/backend/slurm"
	"gpurun/internal/data/state"
	"gpurun/internal/job"
	"gpurun/internal/job/sweep"
	"gpurun/internal/task/terminal"
	"gpurun/internal/text/display"
	"gpurun/internal/user/sbatch"
)

// warnOfSbatch tells of #SBATCH lines that ask for more than the command line
// does. It speaks under -q too, since the job will pass for the one that was meant.
func (c *call) warnOfSbatch() {
	if terminal.Fronted() {
		return
	}
	words := c.spec.Args
	script := sbatch.InCommand(c.spec, words)
	if c.shell != nil {
		words, script = []string{*c.shell}, sbatch.InShell(c.spec, *c.shell)
	}
	if script == nil {
		return
	}
	var given []sbatch.Flag
	for i, f := range c.given {
		given = append(given, sbatch.Flag{Name: f.long, Value: c.texts[i]})
	}
	advice := script.Translate(sbatch.Call{Spec: c.spec, Flags: given, Words: words, Takes: c.takes})
	if !advice.Matters {
		return
	}
	warning := "warning: the #SBATCH lines of " + display.Text(script.Name) + " are not read"
	if len(advice.Unmet) > 0 {
		warning += ", and gpurun has no equivalent of " + strings.Join(advice.Unmet, ", ")
	}
	switch {
	case len(advice.Flags)+len(advice.Settings) == 0:
		c.say(warning)
		return
	case len(advice.Unmet) > 0:
		c.say(warning + "; for the rest, use:")
	default:
		c.say(warning + "; to ask for the same, use:")
	}
	c.say("  " + c.commandLine(append(advice.Flags, given...), advice.Settings))
}

// commandLine is this call's command, under these flags and with these variables set.
func (c *call) commandLine(flags []sbatch.Flag, settings []string) string {
	words := []string{"gpurun"}
	for _, given := range flags {
		f, name := c.flags.find(given.Name), "--"+given.Name
		if f.short != "" {
			name = "-" + f.short
		}
		switch {
		case f.long == "shell":
		case !f.takesValue():
			words = append(words, name)
		case strings.HasPrefix(given.Value, "-"):
			words = append(words, "--"+f.long+"="+given.Value)
		default:
			words = append(words, name, given.Value)
		}
	}
	if c.shell == nil {
		return display.Command(slices.Concat(words, settings, c.spec.Args))
	}
	var exports string
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		exports += "export " + name + "=" + display.Quote(value) + "; "
	}
	return display.Command(append(words, "-c", exports+*c.shell))
}

// takes reports whether gpurun would accept one more flag.
func (c *call) takes(f sbatch.Flag) bool {
	trial := &call{spec: job.NewSpec()}
	if strings.Contains(f.Value, "\x00") || c.flags.find(f.Name).set(trial, f.Value) != nil {
		return false
	}
	var err error
	switch f.Name {
	case "each":
		_, err = sweep.Each(append(slices.Clone(c.each), f.Value))
		return err == nil && c.borrow == nil && c.spec.TTY != "always"
	case "cpus":
		return c.spec.Slurm || trial.spec.CPUs <= runtime.NumCPU()
	case "ram":
		var host unix.Sysinfo_t
		return c.spec.Slurm || unix.Sysinfo(&host) != nil || trial.spec.RAMMiB <= int64(host.Totalram)*int64(host.Unit)>>20
	case "log":
		if !strings.HasPrefix(f.Value, "/") {
			f.Value = "./" + f.Value
		}
		err = checkLog(f.Value)
	case "after", "after-any":
		return c.knowsJobs(f.Value)
	case "slurm-arg":
		err = slurm.CheckArgs([]string{f.Value})
	}
	return err == nil
}

// knowsJobs tells gpurun's ids from Slurm's, which a script is likelier to hold.
func (c *call) knowsJobs(ids string) bool {
	matches, err := c.find([]string{ids})
	if err != nil {
		return false
	}
	ended := c.jobs.Ended(keysOf(matches))
	return !slices.ContainsFunc(keysOf(matches), func(key state.Key) bool {
		_, live := c.jobs.Live(key)
		_, over := ended[key]
		return !live && !over
	})
}
