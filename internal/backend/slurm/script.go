package slurm

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"gpurun/internal/backend/slurm/node"
	"gpurun/internal/data/state"
	"gpurun/internal/job"
	"gpurun/internal/task/framework"
	"gpurun/internal/task/program"
	"gpurun/internal/user/pyhelper"
)

// order is what the job's nodes are told.
func (r *request) order() node.Order {
	spec := *r.spec
	spec.Shell = r.runSpec(r.runs()[0]).Shell // as a sweep's lines are
	order := node.Order{
		ID: r.id, Dir: r.Store.Dir(r.id), Programs: r.programs, Batch: r.batch(), Terminal: r.terminal, Spec: &spec,
	}
	if r.sends() {
		order.Comment = r.comment(0)
	}
	return order
}

// call is the rest of that for a run, or with 0 for a job that is no sweep.
func (j *submission) call(run int64) node.Call {
	spec := j.runSpec(run)
	call := node.Call{Run: run, Args: spec.Args}
	if j.batch() {
		call.Log, call.Copy = j.Store.LogPath(j.id, run), spec.LogFile(state.NewKey(j.id, run))
	}
	return call
}

// line is the call as a batch script has it.
func (j *submission) line(run int64) string { return j.call(run).Line() + j.redirection() + "\n" }

// tryFit refuses, or warns of, what the node would find when it fits each run's command to its GPUs.
func (j *submission) tryFit(say func(string)) error {
	warned := map[string]bool{}
	for _, run := range j.runs() {
		launch, err := framework.Read(j.runSpec(run), j.spec.Num).Fit(framework.Pending(j.spec.Num))
		if err != nil {
			return err
		}
		for _, warning := range launch.Warnings {
			if !warned[warning] {
				say("warning: " + warning)
			}
			warned[warning] = true
		}
	}
	return nil
}

// redirection gives a batch job the input that it was submitted with.
func (j *submission) redirection() string {
	switch in := j.spec.Input; {
	case in.File != "":
		return " <" + node.Quote(in.File)
	case in.Text != "":
		return " <" + node.Quote(j.Store.Dir(j.id)+"/"+inputName)
	case in.Lost:
		return " 0>/dev/null"
	}
	return ""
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
			"SLURM_CLUSTERS", "SBATCH_CLUSTERS", "SBATCH_WAIT", "SBATCH_ARRAY_INX", "SBATCH_ERROR", "SRUN_INPUT",
			"SRUN_OUTPUT", "SRUN_ERROR":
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
