package local

import (
	"os"
	"slices"
	"strconv"
	"strings"

	"gpurun/internal/gpu"
	"gpurun/internal/gpu/mps"
	"gpurun/internal/pool/queue"
	"gpurun/internal/pool/state"
	"gpurun/internal/sys/proc"
	"gpurun/internal/task/container"
	"gpurun/internal/task/supervise"
	"gpurun/internal/user/notify"
)

// gpus lists the job's GPUs under the numbers that its task will know them by.
func (j *job) gpus() []*state.GPU {
	return (&state.State{GPUs: j.queue.Local(j.member.State)}).Claimed(j.member.Job)
}

// devices are indices wherever they can be: many programs call int() on each.
func devices(gpus []*state.GPU) []string {
	names := state.Names(gpus)
	for i, g := range gpus {
		if g.MIG() {
			names[i] = g.UUID
		}
	}
	return names
}

func joinDevices(gpus []*state.GPU) string { return strings.Join(devices(gpus), ",") }

func uuids(gpus []*state.GPU) []string {
	var uuids []string
	for _, g := range gpus {
		if g.UUID != "" {
			uuids = append(uuids, g.UUID)
		}
	}
	return uuids
}

// launch starts the task.
func (r *running) launch() error {
	spec, gpus := r.spec, r.gpus()
	path, err := spec.FindProgram(spec.Args[0])
	if err != nil {
		return err
	}
	args, notice := container.Narrow(slices.Clone(spec.Args), devices(gpus))
	if notice != "" {
		r.note("%s", notice)
	}
	if spec.AppendN {
		args = appendArgument(args, spec.Shell, "model.n_gpus="+strconv.Itoa(len(gpus)))
	}
	r.uuids = uuids(gpus)
	for _, g := range gpus {
		if g.Sampled == 0 && r.member.Job.View != "" {
			r.console.Say("warning: the driver shows no GPU " + g.Name() + ", so the task may run on the CPU; gpurun --init auto goes back to the real ones")
		}
	}
	command := supervise.Command{
		Path: path, Args: args, Env: r.environment(gpus), Inherit: []int{r.member.Lease()},
		StopSignal: spec.StopSignal, Grace: spec.GracePeriod(), Outlive: spec.Detached,
		Console: r.console, Independent: independent, Working: r.onGPU,
		Started: func(pid int) {
			if !spec.Detached {
				r.note("job %s started on %s, pid %d", r.key(), describeGPUs(gpus), pid)
			}
		},
	}
	if spec.Detached {
		command.Dir = spec.Dir
		// With its pid, the line could land in the middle of the task's first.
		r.note("job %s started on %s", r.key(), describeGPUs(gpus))
	}
	if r.mps != nil {
		command.Env = withVariables(command.Env, r.mps.Env()...)
		command.Inherit = append(command.Inherit, int(r.mps.Lease().Fd()))
		command.BeforeSignal = r.detachFromMPS
	}
	r.task, err = command.Start()
	return err
}

// appendArgument adds to a shell's string, where a further argument would only become $0.
func appendArgument(args []string, shell bool, argument string) []string {
	if shell && len(args) == 3 {
		args[2] = strings.TrimRight(args[2], " \t\n;") + " " + argument
		return args
	}
	return append(args, argument)
}

func describeGPUs(gpus []*state.GPU) string {
	if len(gpus) == 0 {
		return "no GPU"
	}
	return "GPU " + strings.Join(state.Names(gpus), ",")
}

// independent picks the keeper of a job that was queued from inside this one,
// and an MPS daemon, which may serve other jobs. Both lead their own sessions.
// Nor is what delivers a notification any part of the task.
func independent(pid int) bool {
	p, err := proc.Read(pid)
	if err != nil || notify.Delivers(pid) {
		return err == nil
	}
	leader := proc.Args(p.Session)
	return len(leader) > 0 && p.Session != os.Getpid() && (leader[0] == detachedName || leader[0] == mps.GuardianName)
}

// onGPU reports whether the driver shows any of these processes on the job's GPUs.
func (r *running) onGPU(pids []int) bool {
	if len(r.uuids) == 0 {
		return false
	}
	var probe gpu.Probe
	defer probe.Close()
	// With no answer they are spared, and the GPU is not handed out either.
	sample, _ := probe.Sample(queue.DriverLimit())
	return slices.ContainsFunc(sample.Cards, func(card gpu.Card) bool {
		return slices.Contains(r.uuids, card.UUID) &&
			slices.ContainsFunc(card.Processes, func(p gpu.Process) bool { return slices.Contains(pids, p.PID) })
	})
}
