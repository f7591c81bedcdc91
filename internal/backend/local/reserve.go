package local

import (
	"errors"
	"fmt"
	"syscall"
	"time"

	"gpurun/internal/pool/history"
	"gpurun/internal/pool/queue"
	"gpurun/internal/pool/state"
	"gpurun/internal/view/display"
)

// reserve waits like a job, and leaves the claim behind with no process.
func (j *job) reserve() *ending {
	if end := j.wait(); end != nil {
		return j.finish(end)
	}
	entry, gpus := j.member.Job, j.gpus()
	j.member.Close()
	_, err := fmt.Printf("export CUDA_VISIBLE_DEVICES=%s CUDA_DEVICE_ORDER=PCI_BUS_ID GPURUN_JOB_ID=%s %s=%s\n",
		display.Quote(joinDevices(gpus)), entry.Key, queue.TagVariable, entry.Tag())
	if err != nil && !errors.Is(err, syscall.EPIPE) {
		j.console.Say("warning: " + err.Error())
	}
	j.note("job %s reserves GPU %s until %s; give it back early with gpurun --cancel %[1]s", entry.Key,
		display.List(state.Names(gpus)), display.Clock(time.Now().Add(entry.Limit), time.Now()))
	return &ending{state: history.Succeeded}
}
