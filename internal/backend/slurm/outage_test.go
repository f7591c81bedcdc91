package slurm

import (
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"gpurun/internal/test/testbed"
)

func expect(t *testing.T, cmd *exec.Cmd, code int, words string) string {
	t.Helper()
	out, _ := cmd.CombinedOutput()
	if got := cmd.ProcessState.ExitCode(); got != code || !strings.Contains(string(out), words) {
		t.Errorf("%q: exit code %d, want %d and %q in:\n%s", cmd.Args, got, code, words, out)
	}
	return string(out)
}

// outage restarts the cluster with an empty queue. Slurm then knows no more of
// the old jobs than it does five minutes after they end, and reuses their ids.
func (c cluster) outage(t *testing.T) {
	c.turn(t, "down")
	c.turn(t, "up")
	bed := c.bed(t)
	gpurun := func(args ...string) *exec.Cmd { return bed.Command("gpurun", args...) }
	expect(t, gpurun("--slurm", "-d", "-c", "exit 3"), 0, "1")
	expect(t, gpurun("--slurm", "-d", "true"), 0, "2")
	expect(t, gpurun("--slurm", "-d", "-t", "0.1s", "gate", "never"), 0, "3")
	testbed.Eventually(t, "the jobs to end", func() bool {
		out, err := bed.Command("squeue", "-h").Output()
		return err == nil && len(out) == 0
	})
	c.turn(t, "down")

	var asked sync.WaitGroup // each takes Slurm some seconds to give up
	const down = "Slurm's controller does not answer"
	asked.Go(func() { expect(t, gpurun("--slurm", "true"), 125, down) })
	asked.Go(func() { expect(t, gpurun("--slurm", "-d", "true"), 125, down) })
	asked.Go(func() { expect(t, gpurun("--status"), 0, "Slurm job 2 could not be looked up") })
	asked.Go(func() { expect(t, gpurun("--history"), 0, "No such jobs have ended") })
	asked.Wait()

	c.turn(t, "up")
	expect(t, bed.Command("sbatch", "--hold", "--wrap=true"), 0, "job 1")
	expect(t, gpurun("--cancel", "1"), 125, "already ended (failed)")
	expect(t, bed.Command("squeue", "-h", "-o", "%i %T"), 0, "1 PENDING")
	expect(t, gpurun("--wait", "1"), 3, "")
	expect(t, gpurun("--wait", "2"), 0, "")
	expect(t, gpurun("--wait", "3"), 124, "")
	expect(t, gpurun("--slurm", "-d", "--after", "1", "touch", "ran"), 0, "cancelled before it started")
	expect(t, gpurun("--wait", "4"), 143, "")
	expect(t, gpurun("--slurm", "--after", "2", "echo", "went on"), 0, "went on")
	if _, err := os.Stat(bed.Path("ran")); err == nil {
		t.Error("a job ran after one that had failed")
	}
}
