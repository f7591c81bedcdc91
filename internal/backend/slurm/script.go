package slurm

import (
	_ "embed" // for the launcher
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"gpurun/internal/job"
	"gpurun/internal/pool/state"
	"gpurun/internal/task/framework"
	"gpurun/internal/task/program"
	"gpurun/internal/user/pyhelper"
)

var (
	//go:embed launch.bash
	launcher string
	//go:embed nodes.bash
	nodesLauncher string
)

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

// milliseconds rounds up, since to the launcher 0 is for ever.
func milliseconds(d time.Duration) string {
	return fmt.Sprint((d + time.Millisecond - 1).Milliseconds())
}

// preamble is the job's settings and the launcher. A call of gr_main must follow.
func (j *submission) preamble() string {
	spec, nodes, functions := j.spec, "", launcher
	if spec.Nodes > 0 {
		nodes, functions = strconv.Itoa(spec.Nodes), launcher+nodesLauncher+assign("spread", strings.Join(spreadOptions, " "))
	}
	return "#!" + shell + " -p\n" +
		assign("id", strconv.FormatInt(j.id, 10)) + assign("home", j.Store.Dir(j.id)) + assign("dir", spec.Dir) +
		assign("umask", strconv.FormatInt(int64(spec.Umask), 8)) + assign("quiet", when(spec.Quiet)) +
		assign("limit", milliseconds(spec.Limit)) + assign("grace", milliseconds(max(spec.GraceFor(job.Cancelled), 1))) + assign("signal", strconv.Itoa(int(spec.StopSignal))) +
		assign("retries", strconv.Itoa(spec.Retry)) + assign("retry_on", j.retryOn()) + assign("exact", when(spec.ExactSignal)) + assign("attempt", strconv.Itoa(max(spec.Attempts, 1))) +
		assign("nodes", nodes) + assign("conducts", when(nodes != "" && j.batch())) +
		assign("terminal", when(j.terminal)) + assign("run", "") + assign("log", "") + assign("copy", "") + functions
}

// call is the script's text for a run, or with 0 for a job that is no sweep.
func (j *submission) call(run int64) string {
	spec, text := j.runSpec(run), ""
	if run > 0 {
		text = assign("run", fmt.Sprintf(".%d", run)) + assign("log", j.Store.LogPath(j.id, run))
	}
	if j.batch() && spec.Log != "" {
		text += assign("copy", spec.LogFile(state.NewKey(j.id, run)))
	}
	text += j.additions(run) + "gr_main"
	for _, arg := range j.launches[run].Args {
		text += " " + quote(arg)
	}
	return text + j.redirection() + "\n"
}

// fit fits each run's command to GPUs and a port that only its node will know.
func (j *submission) fit(say func(string)) error {
	j.launches = map[int64]*framework.Launch{}
	warned := map[string]bool{}
	for _, run := range j.runs() {
		launch, err := framework.Read(j.runSpec(run), j.spec.Num).Fit(framework.Pending(j.spec.Num))
		if err != nil {
			return err
		}
		j.launches[run] = launch
		for _, warning := range launch.Warnings {
			if !warned[warning] {
				say("warning: " + warning)
			}
			warned[warning] = true
		}
	}
	return nil
}

// additions are what the launcher is to set, and to say on the start line.
func (j *submission) additions(run int64) string {
	return assign("settings", strings.Join(j.launches[run].Settings, " ")) + assign("summary", j.launches[run].Summary())
}

// redirection gives a batch job the input that it was submitted with.
func (j *submission) redirection() string {
	switch in := j.spec.Input; {
	case in.File != "":
		return " <" + quote(in.File)
	case in.Text != "":
		return " <" + quote(j.Store.Dir(j.id)+"/"+inputName)
	case in.Lost:
		return " 0>/dev/null"
	}
	return ""
}

// retryOn names the launcher's endings after which a batch job runs again. The
// node has no gpurun to ask, so it is given the answers beforehand.
func (j *submission) retryOn() string {
	var endings []string
	for ending, cause := range map[string]job.Cause{"exit": job.Exited, "time": job.TimedOut, "stop": job.Cancelled, "interrupt": job.Interrupted} {
		if j.batch() && job.Next(job.Outcome{Cause: cause, Code: 1}, j.spec) == job.Retry {
			endings = append(endings, ending)
		}
	}
	slices.Sort(endings)
	return strings.Join(endings, " ")
}

func (j *submission) runSpec(run int64) *job.Spec {
	if run == 0 {
		return j.spec
	}
	return j.spec.Run(j.plan, run)
}

// directedScript finds the script that a command runs, if it has options for sbatch.
func directedScript(spec *job.Spec) string {
	words := spec.Args
	if spec.Shell {
		words = append(strings.Fields(words[len(words)-1]), "")
	}
	script, _ := program.Interpreter(words)
	path := words[script]
	if found, err := program.Find(spec, path); err == nil && script == 0 {
		path = found
	}
	if !filepath.IsAbs(path) {
		path = spec.Dir + "/" + path
	}
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Size() > maxScriptBytes {
		return ""
	}
	if text, _ := os.ReadFile(path); !strings.Contains("\n"+string(text), "\n#SBATCH") || slices.Contains(text, 0) {
		return ""
	}
	return words[script]
}

// environment is what srun or sbatch gets, and passes on whole.
func (j *submission) environment() []string {
	_, allocated := j.spec.Env.Lookup("SLURM_JOB_ID")
	env := slices.DeleteFunc(slices.Clone(j.spec.Env.OutsideJob()), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		switch name {
		case "CUDA_VISIBLE_DEVICES", "GPURUN_DIR", "GPURUN_NUM", "GPURUN_RESUME", "GPURUN_UUIDS",
			"SLURM_CLUSTERS", "SBATCH_CLUSTERS", "SBATCH_WAIT", "SBATCH_ARRAY_INX", "SBATCH_ERROR", "SRUN_INPUT", "SRUN_OUTPUT", "SRUN_ERROR":
			return true
		}
		// With these, srun would make a step of the enclosing allocation.
		return allocated && strings.HasPrefix(name, "SLURM") && name != "SLURM_CONF" && name != "SLURM_CONF_SERVER"
	})
	env = append(env, "GPURUN_NUM="+strconv.Itoa(j.spec.Num))
	if j.Queue.Paths.Custom {
		env = append(env, "GPURUN_DIR="+j.Queue.Paths.Live)
	}
	helperDir, _ := pyhelper.Install() // the task runs without
	return env.ForPython(helperDir, j.batch() || j.spec.Log != "" || j.spec.Nodes > 0)
}
