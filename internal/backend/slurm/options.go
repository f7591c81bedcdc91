package slurm

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"gpurun/internal/job"
	"gpurun/internal/view/display"
)

// CheckArgs refuses the options that would break gpurun's hold on the job.
func CheckArgs(args []string) error {
	if len(args) > 0 && !strings.HasPrefix(args[0], "-") {
		return fmt.Errorf("%s is not an option of Slurm's; write one such as --partition=gpu", display.Command(args[:1]))
	}
	for _, reserved := range []struct{ names, instead string }{
		{"--array -a", "use --each or --sweep"},
		{"--dependency -d", "use --after or --after-any"},
		{"--output -o --error -e --open-mode", "use --log"},
		{"--job-name -J", "use --name"},
		{"--chdir -D", "cd there first"},
		{"--pty", "use --tty always"},
		{"--wrap", "use -c"},
		{"--wait -W", "use gpurun --wait"},
		{"--comment", "gpurun finds its jobs by their comment, so leave it out"},
		{"--nodes -N --ntasks -n --ntasks-per-node", "gpurun runs one copy on one node; for CPUs, pass --cpus-per-task"},
		{"--clusters -M", "log in to that cluster, or set SLURM_CONF"},
		{"--test-only --parsable --quiet -Q", "leave it out"},
	} {
		for _, arg := range args {
			name, _, _ := strings.Cut(arg, "=")
			if len(name) > 2 && name[0] == '-' && name[1] != '-' {
				name = name[:2]
			}
			if slices.Contains(strings.Fields(reserved.names), name) {
				return fmt.Errorf("%s cannot be passed on to Slurm; %s", name, reserved.instead)
			}
		}
	}
	return nil
}

// options are those that srun and sbatch share. The user's come last, and win.
func (j *submission) options() ([]string, error) {
	spec := j.spec
	options := []string{"--nodes=1", "--ntasks=1", "--export=ALL", "--job-name=" + j.slurmName(), "--chdir=" + spec.Dir}
	if spec.Num > 0 {
		kind := ""
		if spec.Model != "" {
			out, err := j.client().ask("sinfo", "--noheader", "--all", "--format=%G")
			if err == nil {
				kind, err = chooseType(gpuTypes(out), spec.Model)
			}
			if err != nil {
				return nil, err
			}
			kind += ":"
		}
		options = append(options, "--gres=gpu:"+kind+strconv.Itoa(spec.Num))
	}
	if spec.Limit > 0 {
		options = append(options, "--time="+strconv.FormatInt(minutes(spec), 10))
	}
	return append(options, spec.SlurmArgs...), nil
}

// minutes is Slurm's limit. The launcher keeps the exact one. Slurm's own grace
// is 30 s on most clusters, so only one that was asked for is added.
func minutes(spec *job.Spec) int64 {
	return int64((spec.Limit + max(spec.Grace, 0) + time.Minute - 1) / time.Minute)
}

// gpuTypes reads lines such as "gpu:a100:4(S:0-1),gpu:v100:2".
func gpuTypes(text string) (types []string) {
	for gres := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' || r == '\n' }) {
		gres, _, _ = strings.Cut(strings.TrimSpace(gres), "(")
		if f := strings.Split(gres, ":"); len(f) >= 3 && f[0] == "gpu" && f[1] != "" && !slices.Contains(types, f[1]) {
			types = append(types, f[1])
		}
	}
	slices.Sort(types)
	return types
}

// chooseType finds the one type that --model means, since Slurm takes only an exact name.
func chooseType(types []string, model string) (string, error) {
	var matches []string
	for _, kind := range types {
		if strings.EqualFold(kind, model) {
			return kind, nil
		}
		if strings.Contains(strings.ToLower(kind), strings.ToLower(model)) {
			matches = append(matches, kind)
		}
	}
	model = display.Text(model)
	switch {
	case len(matches) == 1:
		return matches[0], nil
	case len(matches) > 1:
		return "", fmt.Errorf("--model %s fits several of Slurm's GPU types; choose one of %s", model, display.Text(strings.Join(matches, ", ")))
	case len(types) == 0:
		return "", fmt.Errorf("--model %s: this cluster's GPUs have no types; choose with --slurm-arg=--partition=NAME or --slurm-arg=--constraint=NAME", model)
	}
	return "", fmt.Errorf("--model %s fits none of Slurm's GPU types; choose one of %s", model, display.Text(strings.Join(types, ", ")))
}
