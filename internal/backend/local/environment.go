package local

import (
	"fmt"
	"strconv"
	"strings"

	"gpurun/internal/data/state"
	"gpurun/internal/job"
	"gpurun/internal/task/framework"
	"gpurun/internal/task/program"
)

// gpus lists the job's GPUs under the numbers that its task will know them by.
func (k *keeper) gpus() []*state.GPU {
	return (&state.State{GPUs: k.queue.Local(k.member.State)}).Claimed(k.member.Job)
}

// devices are indices wherever they can be: many programs call int() on each.
func (k *keeper) devices() []string {
	if k.whyUUIDs() != "" {
		return uuids(k.gpus())
	}
	return state.Names(k.gpus())
}

// whyUUIDs says why indices will not do, or is "". CUDA is reported to skip a bad
// card, which shifts those after it.
func (k *keeper) whyUUIDs() string {
	gpus := k.gpus()
	if len(uuids(gpus)) < len(gpus) {
		return ""
	}
	for _, g := range gpus {
		if g.MIG() {
			return "a MIG instance has no index"
		}
		for _, other := range k.queue.Local(k.member.State) {
			if other.Fault != "" && other.Index < g.Index {
				return "GPU " + other.Name() + " is faulty and may shift the indices"
			}
		}
	}
	return ""
}

// fit fits the command to the job's GPUs and share, and to a port that the attempt holds from now on.
func (a *attempt) fit(devices []string) (*framework.Launch, error) {
	grant := framework.Grant{Port: a.ports.Take()}
	for i, g := range a.keeper.gpus() {
		share := a.member.Job.PromisedMiB(g)
		grant.GPUs = append(grant.GPUs, framework.GPU{
			Device: devices[i], UUID: g.UUID, ShareMiB: share, TotalMiB: max(g.TotalMiB, 0),
		})
	}
	launch, err := a.command.Fit(grant)
	if err != nil {
		return nil, &program.Error{Code: job.ExitRefused, Cause: err.Error()}
	}
	if why := a.whyUUIDs(); why != "" {
		launch.Added = append(launch.Added, "CUDA_VISIBLE_DEVICES has UUIDs, since "+why)
	}
	for _, port := range launch.OwnPorts {
		if a.ports.Clashes(port) {
			a.sayFirst(fmt.Sprintf("warning: another job has port %d too, so their ranks may meet; "+
				"name no port, and gpurun gives each job its own", port))
		}
	}
	for _, warning := range launch.Warnings {
		a.sayFirst("warning: " + warning)
	}
	if launch.Notice != "" {
		a.sayFirst(launch.Notice)
	}
	return launch, nil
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

const deviceOrder = "CUDA_DEVICE_ORDER=PCI_BUS_ID"

// claim is the variables that put a process on the job's GPUs.
func (k *keeper) claim() []string {
	return []string{
		"CUDA_VISIBLE_DEVICES=" + strings.Join(k.devices(), ","), deviceOrder,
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
	return a.taskEnv().Unmarked().With(settings...).ForPython(a.helperDir, a.log != nil || a.Spec.Log != "")
}
