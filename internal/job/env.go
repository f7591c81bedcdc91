package job

import (
	"slices"
	"strings"

	"gpurun/internal/data/state"
)

// Env is an environment. Its methods leave it as it is.
type Env []string

// Lookup finds a variable.
func (e Env) Lookup(name string) (value string, set bool) {
	for _, entry := range e {
		value, set = strings.CutPrefix(entry, name+"=")
		if set {
			return value, true
		}
	}
	return "", false
}

// Without leaves these variables out.
func (e Env) Without(names ...string) Env {
	return slices.DeleteFunc(slices.Clone(e), func(entry string) bool { return slices.Contains(names, variableName(entry)) })
}

// With sets each NAME=VALUE.
func (e Env) With(settings ...string) Env {
	names := make([]string, len(settings))
	for i, setting := range settings {
		names[i] = variableName(setting)
	}
	return append(e.Without(names...), settings...)
}

func variableName(entry string) string {
	name, _, _ := strings.Cut(entry, "=")
	return name
}

// addedVariable lists the settings that gpurun has added under other programs' names.
// It has their values too, so that one which the user has changed since counts as theirs.
const addedVariable = "_GPURUN_ADDED"

// Add is With for settings that a job started from this environment is not to inherit.
// They hold no white space.
func (e Env) Add(settings ...string) Env {
	if len(settings) == 0 {
		return e
	}
	return e.With(settings...).With(addedVariable + "=" + strings.Join(settings, " "))
}

func (e Env) withoutAdded() Env {
	list, _ := e.Lookup(addedVariable)
	added := strings.Fields(list)
	return slices.DeleteFunc(e.Without(addedVariable), func(entry string) bool { return slices.Contains(added, entry) })
}

// Unmarked leaves out the variables by which a task knows its job, its port and its share.
func (e Env) Unmarked() Env {
	return e.withoutAdded().Without("GPURUN_JOB_ID", "GPURUN_NUM", "GPURUN_UUIDS", "GPURUN_MEMORY_MIB",
		"GPURUN_JOB_DIR", "GPURUN_STOP_FILE", "GPURUN_RESUME", "GPURUN_CONTAINER_NOTES", state.TagVariable, state.ForVariable)
}

// OutsideJob leaves out all that an enclosing job has put in.
func (e Env) OutsideJob() Env {
	if _, inside := e.Lookup(state.TagVariable); !inside {
		return e.withoutAdded() // by Slurm's launcher
	}
	return e.Unmarked().Without("CUDA_VISIBLE_DEVICES", "CUDA_MPS_PIPE_DIRECTORY", "CUDA_MPS_LOG_DIRECTORY",
		"CUDA_MPS_PINNED_DEVICE_MEM_LIMIT")
}

// ForPython lets Python import gpurun from helperDir, if there is one. For a log
// it has prints written at once, unless the user has said otherwise.
func (e Env) ForPython(helperDir string, logged bool) Env {
	if _, set := e.Lookup("PYTHONUNBUFFERED"); logged && !set {
		e = e.With("PYTHONUNBUFFERED=1")
	}
	switch path, _ := e.Lookup("PYTHONPATH"); {
	case helperDir == "" || slices.Contains(strings.Split(path, ":"), helperDir):
		return e
	case path == "":
		return e.With("PYTHONPATH=" + helperDir)
	default:
		return e.With("PYTHONPATH=" + path + ":" + helperDir)
	}
}

// Only keeps these variables.
func (e Env) Only(names ...string) Env {
	return slices.DeleteFunc(slices.Clone(e), func(entry string) bool { return !slices.Contains(names, variableName(entry)) })
}
