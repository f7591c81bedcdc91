package slurm

import (
	"os"
	"testing"

	"gpurun/internal/test/testbed"
)

// release follows jobs that a release has submitted, each with its launcher in bash.
func (c cluster) release(t *testing.T) {
	released, bed := testbed.Released(t), c.bed(t)
	for _, command := range []string{"exit 7", "gate cancelled"} {
		expect(t, bed.Command(released, "--slurm", "-d", "-n", "0", "-c", command), 0, "")
	}
	testbed.Eventually(t, "the task", func() bool { _, err := os.Stat(bed.Path("cancelled.pid")); return err == nil })
	expect(t, bed.Command("gpurun", "--cancel", "2"), 0, "")
	expect(t, bed.Command("gpurun", "--wait", "1"), 7, "")
	expect(t, bed.Command("gpurun", "--wait", "2"), 143, "")
}
