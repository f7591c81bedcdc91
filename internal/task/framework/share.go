package framework

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"gpurun/internal/text/display"
)

// contextMiB is about what CUDA takes for each process, outside any framework's allocator.
const contextMiB = 512

// An allowance is the least of a job's shares, in the words of the variables. What is unknown is "".
type allowance struct {
	size, mib       string // of the share
	bytes, fraction string // what an allocator may take; the fraction is of the whole card
}

func (f *fitting) allowance() (a allowance) {
	if f.pending && f.spec.Shares() {
		return allowance{"its share", "<MIB>", "<BYTES>", "<FRACTION>"}
	}
	var least int64
	var fraction float64
	for _, g := range f.GPUs {
		if g.ShareMiB == 0 {
			continue
		}
		usable := max(g.ShareMiB-contextMiB, g.ShareMiB/2)
		if least == 0 || g.ShareMiB < least {
			least = g.ShareMiB
			a.size, a.mib, a.bytes = display.MiB(least), fmt.Sprint(least), fmt.Sprint(usable<<20)
		}
		if g.TotalMiB > 0 {
			fraction = min(float64(usable)/float64(g.TotalMiB), cmp.Or(fraction, 1))
			a.fraction = strconv.FormatFloat(max(fraction, 0.0001), 'f', 4, 64)
		}
	}
	return a
}

func (f *fitting) tellShare() {
	a := f.allowance()
	if a.mib == "" && !f.spec.Shares() && !f.spec.AutoMemory {
		return
	}
	if a.mib != "" {
		f.set("GPURUN_MEMORY_MIB", a.mib)
		f.warnOfServers(cmp.Or(a.fraction, "<FRACTION>"))
	}
	if f.spec.AutoMemory { // a guess is no reason to fail a run, so it caps nothing
		a = allowance{}
	}
	var capped, growing []string
	// PyTorch heeds this key from 2.10. Before that it skips it under this name, but
	// refuses it under the older one, which also overrules this one.
	if a.fraction != "" && !f.userSets("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF") {
		f.set("PYTORCH_ALLOC_CONF", "per_process_memory_fraction:"+a.fraction)
		capped = append(capped, "PyTorch")
	}
	if a.fraction != "" && !f.userSets("XLA_PYTHON_CLIENT_MEM_FRACTION", "XLA_CLIENT_MEM_FRACTION") {
		f.set("XLA_PYTHON_CLIENT_MEM_FRACTION", a.fraction)
		capped = append(capped, "JAX")
	}
	if a.bytes != "" && !f.userSets("CUPY_GPU_MEMORY_LIMIT") {
		f.set("CUPY_GPU_MEMORY_LIMIT", a.bytes)
		capped = append(capped, "CuPy")
	}
	// With no cap, these would reserve most of the card, and -m auto would measure that.
	if a.fraction == "" && !f.userSets("XLA_PYTHON_CLIENT_PREALLOCATE") {
		f.set("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
		growing = append(growing, "JAX")
	}
	if !f.userSets("TF_FORCE_GPU_ALLOW_GROWTH") {
		f.set("TF_FORCE_GPU_ALLOW_GROWTH", "true")
		growing = append(growing, "TensorFlow")
	}
	if capped != nil {
		f.Added = append(f.Added, a.size+" for "+strings.Join(capped, "/"))
	}
	if growing != nil {
		f.Added = append(f.Added, "memory on demand for "+strings.Join(growing, "/"))
	}
}

// warnOfServers names the flag for a program that has no variable.
func (f *fitting) warnOfServers(fraction string) {
	for _, l := range f.launchers {
		flag := map[string]string{vllm: "--gpu_memory_utilization", sglang: "--mem_fraction_static"}[l.kind]
		if flag != "" && !l.has(flag) {
			f.warn("%s takes most of the card, whatever -m says; give it %s %s", l.kind,
				strings.ReplaceAll(flag, "_", "-"), fraction)
		}
	}
}
