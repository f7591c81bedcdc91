package job

import (
	"slices"
	"strings"

	"gpurun/internal/pool/state"
)

// Env is an environment. Its methods leave it as it is.
type Env []string

// Lookup finds a variable.
func (e Env) Lookup(name string) (value string, set bool) {
	for _, entry := range e {
		if value, set = strings.CutPrefix(entry, name+"="); set {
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

// Unmarked leaves out the variables by which a task knows its job.
func (e Env) Unmarked() Env {
	return e.Without("GPURUN_JOB_ID", "GPURUN_NUM", "GPURUN_UUIDS", "GPURUN_JOB_DIR", "GPURUN_STOP_FILE", "GPURUN_RESUME", state.TagVariable, state.ForVariable)
}

// OutsideJob leaves out all that an enclosing job has put in.
func (e Env) OutsideJob() Env {
	if _, inside := e.Lookup(state.TagVariable); !inside {
		return e
	}
	return e.Unmarked().Without("CUDA_VISIBLE_DEVICES", "CUDA_MPS_PIPE_DIRECTORY", "CUDA_MPS_LOG_DIRECTORY", "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT")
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
