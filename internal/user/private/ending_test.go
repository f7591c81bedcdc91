package private

import (
	"os"
	"strings"
	"testing"

	"gpurun/internal/data/history"
)

func TestEndingIsTheLineThatAPersonWouldPick(t *testing.T) {
	// These three were printed by the real programs. The others are written by hand.
	recorded := func(name string) string {
		text, err := os.ReadFile("testdata/" + name + ".txt")
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}
	const (
		trace = "Traceback (most recent call last):\n  File \"t.py\", line 1, in <module>\n    step()\n"
		oom   = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"
		value = "ValueError: lr must be positive, got -1"
		tf    = "OOM when allocating tensor with shape[9,9] and type float on /job:localhost/replica:0/task:0/device:"
	)
	torchrun := recorded("torchrun")
	for name, c := range map[string]struct {
		log, want  string
		isErr, oom bool
	}{
		"torchrun": {torchrun, value, true, false},
		"lightning": {
			recorded("lightning"), "RuntimeError: mat1 and mat2 shapes cannot be multiplied (1x3 and 4x1)", true, false,
		},
		"tqdm": {recorded("tqdm"), "KeyError: 'loss'", true, false},
		"one rank takes another along": {
			strings.Replace(torchrun, value, "[rank1]: "+oom+"\n[rank0]: RuntimeError: Connection closed by peer", 1), oom,
			true, true},
		"a rank is killed": {
			strings.NewReplacer(value, "", "To enable traceback see",
				"Signal 9 (SIGKILL) received by PID 7").Replace(torchrun), "a rank was killed by signal 9 (SIGKILL)",
			true, false},
		"colours": {trace + "\x1b[1;35mKeyError\x1b[0m: \x1b[35m'x'\x1b[0m\n", "KeyError: 'x'", true, false},
		"advice follows": {
			trace + "RuntimeError: CUDA error: out of memory\nCompile with `TORCH_USE_CUDA_DSA`\n",
			"RuntimeError: CUDA error: out of memory", true, true,
		},
		"raised from it": {
			trace + oom + "\n\nThe above exception was the direct cause of the following exception:\n\n" + trace + value,
			oom, true, true,
		},
		"caught":        {trace + oom + "\nhalving the batch\n" + trace + value, value, true, false},
		"long ago":      {trace + oom + strings.Repeat("\nstep", 2*reach), "step", false, false},
		"in the source": {trace + "    if 'CUDA out of memory' in text:\n" + value, value, true, false},
		"jax": {
			trace + "jaxlib.XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory",
			"jaxlib.XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory", true, true,
		},
		"tensorflow": {
			trace + "ResourceExhaustedError: Graph execution error:\n" + tf + "GPU:0\n\t [[node]]\n", tf + "GPU:0", true, true,
		},
		"on the host": {
			trace + "ResourceExhaustedError: " + tf + "CPU:0", "ResourceExhaustedError: " + tf + "CPU:0", true, false,
		},
		"cupy": {
			trace + "cupy.cuda.memory.OutOfMemoryError: Out of memory",
			"cupy.cuda.memory.OutOfMemoryError: Out of memory", true, true,
		},
		"argparse": {"t.py: error: no --lr\nbye\n", "t.py: error: no --lr", true, false},
		"a bar":    {"\r 10%\r\x1b[32m 50%\x1b[0m\r\x1b[K\x1b[A", "50%", false, false},
	} {
		if got := ending(c.log); got.Line != c.want || got.Error != c.isErr || (got.Class == history.OutOfGPUMemory) != c.oom {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestClassLooksOnlyPastTheOffset(t *testing.T) {
	s, _ := newStore(t)
	const first = "RuntimeError: CUDA out of memory.\n"
	writeLog(t, s, 1, 0, first+"again\n")
	if s.Class(1, 0, 0) != history.OutOfGPUMemory ||
		s.Class(1, 0, int64(len(first)))+s.Class(1, 0, 1000)+s.Class(2, 0, 0) != "" {
		t.Error("only the whole log of job 1 shows it")
	}
}

// The messages are in the words of the frameworks' bug trackers. No GPU has printed them here.
func TestClassBlamesTheCardOnlyForItsOwnFaults(t *testing.T) {
	const (
		trace  = "Traceback (most recent call last):\n  File \"t.py\", line 1, in <module>\n    step()\n"
		torch  = trace + "RuntimeError: CUDA error: "
		advice = "\nCompile with `TORCH_USE_CUDA_DSA` to enable device-side assertions.\n"
		nccl   = trace + "torch.distributed.DistBackendError: NCCL error in: NCCLUtils.hpp:275, unhandled cuda error\n" +
			"ncclUnhandledCudaError: Call to CUDA function failed.\nLast error:\nCuda failure "
		noCUDA  = "2027-01-02 10:16:07.380897: E cuda_driver.cc:152] failed call to cuInit: CUDA_ERROR_NO_DEVICE\n"
		aborted = "terminate called after throwing an instance of 'c10::Error'\n  what():  CUDA error: "
	)
	for class, logs := range map[string][]string{
		history.GPUError: {
			torch + "uncorrectable ECC error encountered" + advice,
			torch + "unspecified launch failure" + advice,
			torch + "no kernel image is available for execution on the device" + advice,
			torch + "CUDA-capable device(s) is/are busy or unavailable" + advice,
			trace + "RuntimeError: No CUDA GPUs are available",
			nccl + "214 'uncorrectable ECC error encountered'",
			aborted + "uncorrectable ECC error encountered\nframe #0: c10::Error\nFatal Python error: Aborted\n",
			noCUDA + trace + "jaxlib.xla_extension.XlaRuntimeError: FAILED_PRECONDITION: No visible GPU devices.\n\n" +
				"During handling of the above exception, another exception occurred:\n\n" + trace + "SystemError: no",
			"F statusor.cc:34] Internal: failed call to cuDevicePrimaryCtxRetain: CUDA_ERROR_ECC_UNCORRECTABLE",
			noCUDA,
			"NVRM: Xid (PCI:0000:3b:00): 79, pid=1",
			"Unable to determine the device handle for GPU0000:3B:00.0: Unknown Error",
		},
		history.OutOfGPUMemory: {nccl + "2 'out of memory'", aborted + "out of memory"},
		"RuntimeError": {
			torch + "device-side assert triggered" + advice,
			torch + "an illegal memory access was encountered" + advice,
			torch + "invalid device ordinal" + advice,
		},
		"ValueError":        {noCUDA + trace + "ValueError: no", trace + "my_plan.ValueError: no"},
		"FileNotFoundError": {trace + "FileNotFoundError: [Errno 2] No such file or directory: 'x'"},
		history.NotFound:    {"sh: 1: trian: not found", "python: can't open file 'x.py': [Errno 2] No such file or directory"},

		history.OtherException: {trace + "merger.AcmeBidError: no", "hunter2Error"},

		"": {noCUDA + "t.py: error: no --lr", "NVRM: Xid (PCI:0000:3b:00): 31, pid=1", "  what():  ", "bye", ""},
	} {
		for _, log := range logs {
			if got := ending(log).Class; got != class {
				t.Errorf("%q has the class %q, and not %q", log, got, class)
			}
		}
	}
}
