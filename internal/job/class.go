package job

import (
	"syscall"

	"gpurun/internal/data/history"
)

// The classes of cause that gpurun acts on. The history has them all.
const (
	OutOfGPUMemory = history.OutOfGPUMemory
	GPUError       = history.GPUError
)

// NeedsLog reports whether the task has failed by itself, so that its output may say why.
// SIGKILL and SIGTERM come from outside, whatever it had printed.
func (o Outcome) NeedsLog() bool {
	const killed = 128 + int(syscall.SIGKILL)
	return o.Cause == Exited && o.Code != 0 && o.Code != killed && o.Code != ExitCancelled
}

// Classified is the outcome with its Class, given that of the error in its log, if any.
func (o Outcome) Classified(logged string) Outcome {
	switch {
	case !o.NeedsLog():
	case logged != "":
		o.Class = logged
	case o.Code == ExitNotFound:
		o.Class = history.NotFound
	}
	return o
}
