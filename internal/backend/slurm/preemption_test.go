package slurm

import (
	"os"
	"testing"

	"gpurun/internal/test/testbed"
)

// preemption needs both nodes to itself.
func (c cluster) preemption(t *testing.T) {
	bed := c.bed(t)
	const task = `test "$GPURUN_RESUME" && exec echo resumed; trap 'echo saved; exit 0' TERM; touch ready$GPURUN_JOB_ID; while :; do sleep 0.1; done`
	spot := []string{"--preemptible", "-n", "4", "--slurm-arg=--partition=spare", "-c", task}
	ready := func(name string) {
		testbed.Eventually(t, name, func() bool { _, err := os.Stat(bed.Path(name)); return err == nil })
	}
	expect(t, bed.Command("gpurun", append(spot, "-d")...), 0, "1")
	ready("ready1")
	foreground := make(chan struct{})
	go func() {
		defer close(foreground)
		expect(t, bed.Command("gpurun", spot...), 0, "resumed")
	}()
	ready("ready2")
	expect(t, bed.Command("srun", "--nodes=2", "--gres=gpu:4", "true"), 0, "")
	<-foreground
	expect(t, bed.Command("gpurun", "--wait", "1"), 0, "")
	for _, word := range []string{"saved", "resumed"} {
		expect(t, bed.Command("gpurun", "--logs", "1"), 0, word)
	}
}
