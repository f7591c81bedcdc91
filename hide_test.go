package main

import (
	"path/filepath"
	"testing"

	"gpurun/internal/test/testbed"
)

// The snippet hides the GPUs from a shell, but not from gpurun, nor from a login shell in a job.
func TestProfileSnippet(t *testing.T) {
	bed := testbed.New(t)
	bed.GPUs("cards 2")
	snippet, err := filepath.Abs("packaging/hide-gpus.sh")
	if err != nil {
		t.Fatal(err)
	}
	bed.Setenv("SNIPPET", snippet)
	bed.Setenv("LOGIN", `. "$SNIPPET"; echo "[$CUDA_VISIBLE_DEVICES]"`)
	out, err := bed.Command("sh", "-ec", `eval "$LOGIN"
		gpurun -q -n 2 sh -c "$LOGIN"
		gpurun -q -n 0 sh -c "$LOGIN"
		gpurun -q -n 0 gpurun -q -f 1 sh -c "$LOGIN"
		eval "$(gpurun -q --reserve 1h)"
		sh -c "$LOGIN"`).CombinedOutput()
	if want := "[use-gpurun]\n[0,1]\n[]\n[1]\n[0]\n"; err != nil || string(out) != want {
		t.Errorf("got %q, %v; want %q", out, err, want)
	}
}
