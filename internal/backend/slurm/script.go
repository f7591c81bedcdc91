package slurm

import (
	_ "embed" // for the launcher
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"gpurun/internal/backend/local"
	"gpurun/internal/user/pyhelper"
	"gpurun/internal/view/display"
)

//go:embed launch.bash
var launcher string

// shell, with -p, reads no start-up file and takes no options from the environment.
const shell = "/bin/bash"

// quote spells out carriage returns, for which sbatch would refuse the script.
func quote(word string) string {
	return "'" + strings.NewReplacer("'", `'\''`, "\r", `'$'\r''`).Replace(word) + "'"
}

func assign(name, value string) string { return "gr_" + name + "=" + quote(value) + "\n" }

func when(condition bool) string {
	if condition {
		return "1"
	}
	return ""
}

func seconds(d time.Duration) string { return strconv.FormatFloat(d.Seconds(), 'f', 3, 64) }

// preamble is the job's settings and the launcher. A call of gr_main must follow.
func (j *job) preamble() string {
	spec, limit, retries := j.spec, "", 0
	if spec.Limit > 0 {
		limit = seconds(max(spec.Limit, time.Millisecond))
	}
	if j.batch() {
		retries = spec.Retry
	}
	return "#!" + shell + " -p\n" +
		assign("id", strconv.FormatInt(j.id, 10)) + assign("home", j.Store.Dir(j.id)) + assign("dir", spec.Dir) +
		assign("umask", strconv.FormatInt(int64(spec.Umask), 8)) + assign("quiet", when(spec.Quiet)) +
		assign("limit", limit) + assign("grace", seconds(spec.GracePeriod())) + assign("signal", strconv.Itoa(int(spec.StopSignal))) +
		assign("retries", strconv.Itoa(retries)) + assign("attempt", strconv.Itoa(spec.Attempts+1)) +
		assign("terminal", when(j.terminal)) + assign("run", "") + assign("log", "") + assign("copy", "") + launcher
}

// call is the script's text for a run, or with 0 for a job that is no sweep.
func (j *job) call(run int64) string {
	spec, text := j.runSpec(run), ""
	if run > 0 {
		text = assign("run", fmt.Sprintf(".%d", run)) + assign("log", j.Store.LogPath(j.id, run))
	}
	if j.batch() && spec.Log != "" {
		text += assign("copy", spec.Log)
	}
	text += "gr_main"
	for _, arg := range taskArgs(spec) {
		text += " " + quote(arg)
	}
	return text + "\n"
}

func taskArgs(spec *local.Spec) []string {
	args, count := slices.Clone(spec.Args), "model.n_gpus="+strconv.Itoa(spec.Num)
	switch {
	case spec.AppendN && spec.Shell:
		args[2] = strings.TrimRight(args[2], " \t\n;") + " " + count
	case spec.AppendN:
		args = append(args, count)
	}
	return args
}

func (j *job) runSpec(run int64) *local.Spec {
	if run == 0 {
		return j.spec
	}
	spec, plan := *j.spec, j.plan
	spec.Args, spec.Shell = plan.Args(int(run), spec.Args, spec.Shell), spec.Shell || len(plan.Lines) > 0
	spec.Log = plan.Fill(int(run), spec.Log)
	if spec.Name = plan.Fill(int(run), spec.Name); spec.Name == "" {
		spec.Name = strings.Join(display.Mask(strings.Fields(plan.Label(int(run)))), " ")
	}
	return &spec
}

// environment is what srun or sbatch gets, and passes on whole.
func (j *job) environment() []string {
	_, allocated := j.spec.Getenv("SLURM_JOB_ID")
	env := slices.DeleteFunc(slices.Clone(local.OutsideJob(j.spec.Env)), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		switch name {
		case "CUDA_VISIBLE_DEVICES", "GPURUN_DIR", "GPURUN_NUM", "GPURUN_RESUME", "GPURUN_UUIDS", "PYTHONPATH",
			"SLURM_CLUSTERS", "SBATCH_CLUSTERS", "SBATCH_WAIT", "SBATCH_ARRAY_INX", "SBATCH_ERROR":
			return true
		}
		// With these, srun would make a step of the enclosing allocation.
		return allocated && strings.HasPrefix(name, "SLURM") && name != "SLURM_CONF" && name != "SLURM_CONF_SERVER"
	})
	env = append(env, "GPURUN_NUM="+strconv.Itoa(j.spec.Num))
	if j.Queue.Paths.Custom {
		env = append(env, "GPURUN_DIR="+j.Queue.Paths.Live)
	}
	path, _ := j.spec.Getenv("PYTHONPATH")
	if helper, err := pyhelper.Install(); err == nil && !slices.Contains(strings.Split(path, ":"), helper) {
		if path != "" {
			path += ":"
		}
		path += helper
	}
	if path != "" {
		env = append(env, "PYTHONPATH="+path)
	}
	return env
}
