package local

import (
	"slices"
	"strconv"
	"strings"

	"gpurun/internal/pool/queue"
	"gpurun/internal/pool/state"
)

func (r *running) environment(gpus []*state.GPU) []string {
	settings := []string{
		"CUDA_VISIBLE_DEVICES=" + joinDevices(gpus), "CUDA_DEVICE_ORDER=PCI_BUS_ID",
		"GPURUN_JOB_ID=" + string(r.key()), "GPURUN_NUM=" + strconv.Itoa(len(gpus)),
		"GPURUN_UUIDS=" + strings.Join(r.uuids, ","), queue.TagVariable + "=" + r.member.Job.Tag(),
	}
	if r.dir != "" {
		settings = append(settings, "GPURUN_JOB_DIR="+r.dir, "GPURUN_STOP_FILE="+r.stopFile())
	}
	if r.spec.Attempts > 1 {
		settings = append(settings, "GPURUN_RESUME=1")
	}
	if r.queue.Paths.Custom {
		settings = append(settings, "GPURUN_DIR="+r.queue.Paths.Live) // a relative one would be lost with a cd
	}
	if path, _ := r.spec.Getenv("PYTHONPATH"); r.helperDir != "" && !slices.Contains(strings.Split(path, ":"), r.helperDir) {
		if path != "" {
			path += ":"
		}
		settings = append(settings, "PYTHONPATH="+path+r.helperDir)
	}
	return withVariables(without(r.spec.Env, jobVariables()...), settings...)
}

func jobVariables() []string {
	return []string{"GPURUN_JOB_ID", "GPURUN_NUM", "GPURUN_UUIDS", queue.TagVariable, "GPURUN_JOB_DIR", "GPURUN_STOP_FILE", "GPURUN_RESUME"}
}

// OutsideJob is the environment less what an enclosing job has put in it.
func OutsideJob(env []string) []string {
	if _, inside := (&Spec{Env: env}).Getenv(queue.TagVariable); !inside {
		return env
	}
	return without(env, append(jobVariables(), "CUDA_VISIBLE_DEVICES",
		"CUDA_MPS_PIPE_DIRECTORY", "CUDA_MPS_LOG_DIRECTORY", "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT")...)
}

func variableName(entry string) string {
	name, _, _ := strings.Cut(entry, "=")
	return name
}

func without(env []string, names ...string) []string {
	return slices.DeleteFunc(slices.Clone(env), func(entry string) bool { return slices.Contains(names, variableName(entry)) })
}

func withVariables(env []string, settings ...string) []string {
	names := make([]string, len(settings))
	for i, setting := range settings {
		names[i] = variableName(setting)
	}
	return append(without(env, names...), settings...)
}
