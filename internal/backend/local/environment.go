package local

import (
	"slices"
	"strconv"
	"strings"

	"gpurun/internal/job"
	"gpurun/internal/pool/state"
)

// gpus lists the job's GPUs under the numbers that its task will know them by.
func (k *keeper) gpus() []*state.GPU {
	return (&state.State{GPUs: k.queue.Local(k.member.State)}).Claimed(k.member.Job)
}

// devices are indices wherever they can be: many programs call int() on each. But
// CUDA is reported to skip a bad card, which shifts those after it.
func (k *keeper) devices() []string {
	gpus := k.gpus()
	if slices.ContainsFunc(gpus, func(g *state.GPU) bool {
		return g.MIG() || slices.ContainsFunc(k.queue.Local(k.member.State), func(other *state.GPU) bool { return other.Fault != "" && other.Index < g.Index })
	}) && len(uuids(gpus)) == len(gpus) {
		return uuids(gpus)
	}
	return state.Names(gpus)
}

func uuids(gpus []*state.GPU) []string {
	var uuids []string
	for _, g := range gpus {
		if g.UUID != "" {
			uuids = append(uuids, g.UUID)
		}
	}
	return uuids
}

func describeGPUs(gpus []*state.GPU) string {
	if len(gpus) == 0 {
		return "no GPU"
	}
	return "GPU " + strings.Join(state.Names(gpus), ",")
}

// claim is the variables that put a process on the job's GPUs.
func (k *keeper) claim() []string {
	return []string{
		"CUDA_VISIBLE_DEVICES=" + strings.Join(k.devices(), ","), "CUDA_DEVICE_ORDER=PCI_BUS_ID",
		"GPURUN_JOB_ID=" + string(k.Key), state.TagVariable + "=" + k.member.Job.Tag(),
	}
}

func (a *attempt) environment() job.Env {
	settings := append(a.claim(), "GPURUN_NUM="+strconv.Itoa(len(a.gpus)), "GPURUN_UUIDS="+strings.Join(uuids(a.gpus), ","))
	if a.dir != "" {
		settings = append(settings, "GPURUN_JOB_DIR="+a.dir, "GPURUN_STOP_FILE="+a.dir+"/"+a.home.name(stopName))
	}
	if a.Spec.Attempts > 1 {
		settings = append(settings, "GPURUN_RESUME=1")
	}
	if a.queue.Paths.Custom {
		settings = append(settings, "GPURUN_DIR="+a.queue.Paths.Live) // a relative one would be lost with a cd
	}
	return a.Spec.Env.Unmarked().With(settings...).ForPython(a.helperDir, a.log != nil || a.Spec.Log != "")
}
