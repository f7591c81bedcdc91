package slurm

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"gpurun/internal/job"
	"gpurun/internal/text/display"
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
		{"--nodes -N --ntasks -n --ntasks-per-node", "use gpurun's own --nodes, which runs one copy on each, and --cpus"},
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

// options are those that srun and sbatch share. The user's win.
func (j *submission) options() ([]string, error) {
	spec := j.spec
	nodes := strconv.Itoa(max(spec.Nodes, 1))
	options := []string{
		"--nodes=" + nodes, "--ntasks=" + nodes, "--export=ALL", "--job-name=" + j.slurmName(), "--chdir=" + spec.Dir,
	}
	if spec.CPUs > 0 {
		options = append(options, "--cpus-per-task="+strconv.Itoa(spec.CPUs))
	}
	if spec.RAMMiB > 0 {
		options = append(options, fmt.Sprintf("--mem=%dM", spec.RAMMiB))
	}
	if early := spec.Early(time.Now()); early > 0 {
		// A length of time is the same in every zone. Slurm counts it from the last whole second.
		options = append(options, fmt.Sprintf("--begin=now+%d", early/time.Second+2))
	}
	own := slices.Clone(spec.SlurmArgs)
	if _, named := namedGPUs(spec); spec.Num > 0 && !named {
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
		// Only the last --gres counts, so ours takes over what the user's asks for.
		others, _ := lastValue(own, "--gres")
		own = append(own, strings.TrimSuffix("--gres=gpu:"+kind+strconv.Itoa(spec.Num)+","+others, ","))
	}
	return append(options, own...), nil
}

// isBegin picks the option that puts a job off, counted from when Slurm gets it.
func isBegin(option string) bool { return strings.HasPrefix(option, "--begin=now+") }

// lastValue finds an option as --name=VALUE, --name VALUE or -nVALUE.
func lastValue(args []string, names ...string) (value string, found bool) {
	for i, arg := range args {
		for _, name := range names {
			if rest, has := strings.CutPrefix(arg, name); has && rest == "" && i+1 < len(args) {
				value, found = args[i+1], true
			} else if has && (strings.HasPrefix(rest, "=") || len(name) == 2) {
				value, found = strings.TrimPrefix(rest, "="), true
			}
		}
	}
	return value, found
}

// namedGPUs is how many GPUs the user's own options for Slurm give each node.
func namedGPUs(spec *job.Spec) (num int, named bool) {
	count := func(item string) int { // [TYPE:]N, or a type alone for one
		n, err := strconv.Atoi(item[strings.LastIndexByte(item, ':')+1:])
		if err != nil {
			return 1
		}
		return max(n, 0)
	}
	gres, _ := lastValue(spec.SlurmArgs, "--gres")
	for item := range strings.SplitSeq(gres, ",") {
		if name, _, _ := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(item, "gres/"), "gres:"), ":"); name == "gpu" ||
			name == "none" {
			num, named = num+count(strings.Replace(item, "none", "0", 1)), true
		}
	}
	if list, found := lastValue(spec.SlurmArgs, "--gpus-per-node", "--gpus-per-task"); found {
		num, named = 0, true
		for item := range strings.SplitSeq(list, ",") {
			num += count(item)
		}
	} else if total, found := lastValue(spec.SlurmArgs, "--gpus", "-G"); found && !named {
		num, named = count(total)/max(spec.Nodes, 1), true
	}
	return num, named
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
		return "", fmt.Errorf("--model %s fits several of Slurm's GPU types; choose one of %s", model,
			display.Text(strings.Join(matches, ", ")))
	case len(types) == 0:
		return "", fmt.Errorf("--model %s: this cluster's GPUs have no types; choose with "+
			"--slurm-arg=--partition=NAME or --slurm-arg=--constraint=NAME", model)
	}
	return "", fmt.Errorf("--model %s fits none of Slurm's GPU types; choose one of %s", model,
		display.Text(strings.Join(types, ", ")))
}
