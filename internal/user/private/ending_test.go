package private

import (
	"os"
	"strings"
	"testing"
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
		"torchrun":  {torchrun, value, true, false},
		"lightning": {recorded("lightning"), "RuntimeError: mat1 and mat2 shapes cannot be multiplied (1x3 and 4x1)", true, false},
		"tqdm":      {recorded("tqdm"), "KeyError: 'loss'", true, false},
		"one rank takes another along": {
			strings.Replace(torchrun, value, "[rank1]: "+oom+"\n[rank0]: RuntimeError: Connection closed by peer", 1), oom, true, true},
		"a rank is killed": {
			strings.NewReplacer(value, "", "To enable traceback see", "Signal 9 (SIGKILL) received by PID 7").Replace(torchrun), "a rank was killed by signal 9 (SIGKILL)", true, false},
		"colours":        {trace + "\x1b[1;35mKeyError\x1b[0m: \x1b[35m'x'\x1b[0m\n", "KeyError: 'x'", true, false},
		"advice follows": {trace + "RuntimeError: CUDA error: out of memory\nCompile with `TORCH_USE_CUDA_DSA`\n", "RuntimeError: CUDA error: out of memory", true, true},
		"raised from it": {trace + oom + "\n\nThe above exception was the direct cause of the following exception:\n\n" + trace + value, oom, true, true},
		"caught":         {trace + oom + "\nhalving the batch\n" + trace + value, value, true, false},
		"long ago":       {trace + oom + strings.Repeat("\nstep", 2*reach), "step", false, false},
		"in the source":  {trace + "    if 'CUDA out of memory' in text:\n" + value, value, true, false},
		"jax":            {trace + "jaxlib.XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory", "jaxlib.XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory", true, true},
		"tensorflow":     {trace + "ResourceExhaustedError: Graph execution error:\n" + tf + "GPU:0\n\t [[node]]\n", tf + "GPU:0", true, true},
		"on the host":    {trace + "ResourceExhaustedError: " + tf + "CPU:0", "ResourceExhaustedError: " + tf + "CPU:0", true, false},
		"cupy":           {trace + "cupy.cuda.memory.OutOfMemoryError: Out of memory", "cupy.cuda.memory.OutOfMemoryError: Out of memory", true, true},
		"argparse":       {"t.py: error: no --lr\nbye\n", "t.py: error: no --lr", true, false},
		"a bar":          {"\r 10%\r\x1b[32m 50%\x1b[0m\r\x1b[K\x1b[A", "50%", false, false},
	} {
		if got := ending(c.log); got.Line != c.want || got.Error != c.isErr || got.OutOfGPUMemory != c.oom {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestOutOfGPUMemoryLooksOnlyPastTheOffset(t *testing.T) {
	s, _ := newStore(t)
	const first = "RuntimeError: CUDA out of memory.\n"
	writeLog(t, s, 1, 0, first+"again\n")
	if !s.OutOfGPUMemory(1, 0, 0) || s.OutOfGPUMemory(1, 0, int64(len(first))) || s.OutOfGPUMemory(1, 0, 1000) || s.OutOfGPUMemory(2, 0, 0) {
		t.Error("only the whole log of job 1 shows it")
	}
}
