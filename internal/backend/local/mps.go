package local

import (
	"slices"
	"syscall"

	"gpurun/internal/gpu/mps"
	"gpurun/internal/job"
	"gpurun/internal/sys/proc"
	"gpurun/internal/task/supervise"
)

func (a *attempt) startMPS(command *supervise.Command) error {
	request := mps.Request{Pool: a.queue.Paths.Live, Job: string(a.Key), Shared: a.member.Job.Shares()}
	if request.UUIDs = uuids(a.gpus); len(request.UUIDs) < len(a.gpus) {
		request.UUIDs = nil
	}
	for _, g := range a.gpus {
		request.Indices = append(request.Indices, g.Index)
		request.LimitMiB = append(request.LimitMiB, a.member.Job.PromisedMiB(g))
	}
	session, err := mps.Start(request)
	if err != nil {
		return err
	}
	a.mps = session
	command.Env = job.Env(command.Env).With(session.Env()...)
	command.Inherit = append(command.Inherit, int(session.Lease().Fd()))
	// A client's death in mid-kernel could hang the others, so its GPU work is ended
	// first. One that handles the signal keeps its GPU, to save its work.
	command.BeforeSignal = func(sig syscall.Signal, pids []int) {
		session.TerminateClients(slices.DeleteFunc(slices.Clone(pids), func(pid int) bool { return proc.Catches(pid, sig) }))
	}
	return nil
}
