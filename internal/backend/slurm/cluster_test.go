package slurm

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"gpurun/internal/test/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

const sandbox = "../../../testdata/slurm-sandbox"

// Only jobs in the partition "spare" can be pre-empted.
const settings = `MaxArraySize=5
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
PartitionName=spare Nodes=ALL PriorityTier=0
PartitionName=short Nodes=ALL MaxTime=60`

// mine is squeue for the jobs of one test, since all share the cluster.
const mine = `#!/bin/sh
ids=$(squeue -h -o '%i %Z' | awk -v bed="$TESTBED" '$2 == bed || index($2, bed "/") == 1 { print $1 }' | paste -sd,)
[ -z "$ids" ] || exec squeue -h -j "$ids" "$@"
`

// A cluster is a real Slurm of two nodes, each with four fake GPUs.
type cluster struct{ dir string }

func newCluster(t *testing.T) cluster {
	if os.Geteuid() != 0 {
		t.Skip("the Slurm tests need root")
	}
	for _, program := range []string{"munged", "slurmctld", "slurmd", "sbatch", "ss"} {
		_, onPath := exec.LookPath(program)
		if _, err := os.Stat("/usr/sbin/" + program); err != nil && onPath != nil {
			t.Skipf("the Slurm tests need %s: apt-get install slurmctld slurmd slurm-client munge iproute2", program)
		}
	}
	testbed.Binary(t)
	dir, err := os.MkdirTemp("/tmp", "gpurun-slurm") // a socket's path must be short
	must(t, err)
	// It goes down when this pipe closes, so also after a panic or SIGKILL.
	guard := exec.Command("sh", "-c", `read -r _; "$0" down "$1" && rm -rf "$1"`, sandbox, dir)
	guard.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	pipe, err := guard.StdinPipe()
	must(t, err)
	must(t, guard.Start())
	t.Cleanup(func() {
		pipe.Close()
		must(t, guard.Wait())
	})
	c := cluster{dir}
	c.turn(t, "up")
	must(t, os.WriteFile(dir+"/mine", []byte(mine), 0o755))
	return c
}

func (c cluster) turn(t *testing.T, how string) {
	cmd := exec.Command(sandbox, how, c.dir)
	cmd.Env = append(os.Environ(), "SANDBOX_CONF="+settings, "SANDBOX_STOCK=", "SANDBOX_PORT=")
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("slurm-sandbox %s: %v\n%s", how, err, out)
	}
}

func (c cluster) bed(t *testing.T) *testbed.Bed {
	bed := testbed.New(t)
	bed.Setenv("SLURM_CONF", c.dir+"/slurm.conf")
	return bed
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestCluster(t *testing.T) {
	c := newCluster(t)
	t.Run("script", c.scripts)
	t.Run("preemption", c.preemption)
	t.Run("terminal", c.terminal)
	t.Run("release", c.release)
	t.Run("outage", c.outage) // last, since it takes the cluster down
}

// scripts runs testdata/*.txtar, each with a first line that leads to the cluster.
func (c cluster) scripts(t *testing.T) {
	paths, err := filepath.Glob("testdata/*.txtar")
	must(t, err)
	dir := t.TempDir()
	for _, path := range paths {
		text, err := os.ReadFile(path)
		must(t, err)
		_, rest, _ := strings.Cut(string(text), "\n") // a comment, so that line numbers stay true
		first := fmt.Sprintf("env SLURM_CONF=%s/slurm.conf PATH=$PATH:%[1]s\n", c.dir)
		must(t, os.WriteFile(filepath.Join(dir, filepath.Base(path)), []byte(first+rest), 0o644))
	}
	testbed.RunScripts(t, dir)
}
