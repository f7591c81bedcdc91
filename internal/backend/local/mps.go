package local

import (
	"slices"
	"syscall"

	"gpurun/internal/gpu/mps"
	"gpurun/internal/sys/proc"
)

func (r *running) startMPS() (err error) {
	gpus := r.gpus()
	request := mps.Request{Pool: r.queue.Paths.Live, Job: string(r.key()), Shared: r.member.Job.Shares()}
	if request.UUIDs = uuids(gpus); len(request.UUIDs) < len(gpus) {
		request.UUIDs = nil
	}
	for _, g := range gpus {
		request.Indices = append(request.Indices, g.Index)
		request.LimitMiB = append(request.LimitMiB, r.member.Job.PromisedMiB(g))
	}
	r.mps, err = mps.Start(request)
	return err
}

// detachFromMPS ends the GPU work of clients that the signal will kill, since
// their death in mid-kernel could hang the others. One that handles the signal
// keeps its GPU, to save its work.
func (r *running) detachFromMPS(sig syscall.Signal, pids []int) {
	r.mps.TerminateClients(slices.DeleteFunc(slices.Clone(pids), func(pid int) bool { return proc.Catches(pid, sig) }))
}
