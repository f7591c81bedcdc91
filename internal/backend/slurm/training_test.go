package slurm

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"gpurun/internal/sys/proc"
	"gpurun/internal/test/testbed"
)

func python(t *testing.T) string {
	prefix := os.Getenv("GPURUN_TEST_PYTHON")
	if prefix == "" {
		t.Skip("set GPURUN_TEST_PYTHON to the prefix of a Python environment with PyTorch, Lightning and accelerate")
	}
	return prefix
}

func (c cluster) trainingBed(t *testing.T, programs string) *testbed.Bed {
	bed := c.bed(t)
	must(t, os.CopyFS(bed.Dir, os.DirFS(programs)))
	bed.Setenv("PATH", filepath.Dir(testbed.Binary(t))+":"+python(t)+"/bin:"+os.Getenv("PATH"))
	bed.Setenv("OMP_NUM_THREADS", "1")
	bed.Setenv("GLOO_SOCKET_IFNAME", "lo")
	return bed
}

// TestAllReduce has every rank learn the sum of all their numbers.
func TestAllReduce(t *testing.T) {
	python(t)
	c := newCluster(t)
	for name, way := range map[string]struct {
		args         string
		nodes, ranks int
	}{
		"torchrun":           {"--nodes 2 -n 2 torchrun reduce.py", 2, 4},
		"torchrun-detached":  {"--nodes 2 -n 1 -d torchrun reduce.py", 2, 2},
		"lightning":          {"--nodes 2 -n 1 python reduce.py 2 1", 2, 2},
		"lightning-detached": {"--nodes 2 -n 2 -d python reduce.py 2 2", 2, 4},
		"lightning-one-node": {"--slurm -n 2 python reduce.py 1 2", 1, 2},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			bed := c.trainingBed(t, "testdata")
			gpurun := func(args ...string) string { return expect(t, bed.As(65534, bed.Command("gpurun", args...)), 0, "") }
			out := gpurun(strings.Fields(way.args)...)
			if strings.Contains(way.args, " -d ") {
				out = gpurun("--wait", "1") + gpurun("--logs", "1")
			}
			for rank := range way.ranks {
				line := fmt.Sprintf("rank %d of %d has %d\n", rank, way.ranks, way.ranks*(way.ranks+1)/2)
				if way.nodes > 1 {
					line = fmt.Sprintf("%d: %s", rank*way.nodes/way.ranks, line)
				}
				if !strings.Contains(out, line) {
					t.Errorf("no %q in:\n%s", line, out)
				}
			}
		})
	}
}

// TestTraining stops the programs of internal/test/training on their nodes.
func TestTraining(t *testing.T) {
	python(t)
	c := newCluster(t)
	const torchrun = "torchrun --standalone --local-addr 127.0.0.1 --nproc-per-node 2 "
	for name, way := range map[string]struct {
		command    string
		ranks      int
		foreground bool
	}{
		"direct":          {"exec python loop.py interrupt", 1, false},
		"spawned-workers": {"python loop.py term --workers spawn; touch further", 1, true},
		"subprocess":      {"python wrapper.py python loop.py interrupt --workers spawn", 1, false},
		"pipe":            {"timeout 1h python loop.py interrupt | tee log; touch further", 1, false},
		"helper":          {"python loop.py helper | cat | tee log", 1, false},
		"lightning":       {"python lit.py 1", 1, false},
		"fork-server":     {"python loop.py interrupt --workers forkserver", 1, false},
		"parallel":        {"parallel -j2 RANK={} python plain.py interrupt ::: 0 1; touch further", 2, false},
		"deepspeed":       {"python launcher.py python plain.py term", 2, true},
		"torchrun":        {"exec " + torchrun + "--max-restarts 3 loop.py interrupt --regroup", 2, true},
		"torchrun-shell":  {torchrun + "loop.py term; touch further", 2, false},
		"nodes":           {"exec torchrun loop.py interrupt --regroup", 2, true},
		"nodes-detached":  {"torchrun loop.py term; touch further", 2, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			bed := c.trainingBed(t, "../../test/training/testdata")
			gpurun := func(args ...string) *exec.Cmd { return bed.As(65534, bed.Command("gpurun", args...)) }
			read := func(name string) string { text, _ := os.ReadFile(bed.Path(name)); return string(text) }
			made := func(name string) bool { _, err := os.Stat(bed.Path(name)); return err == nil }

			job := gpurun("--slurm", "--grace", "10m", "-c", way.command)
			if strings.HasPrefix(name, "nodes") {
				job.Args = append(job.Args, "--nodes", "2")
			}
			if !way.foreground {
				job.Args = append(job.Args, "-d")
			}
			output, err := os.Create(bed.Path("output"))
			must(t, err)
			defer output.Close()
			job.Stdout, job.Stderr = output, output
			must(t, job.Start())
			defer func() {
				if t.Failed() {
					log, _ := gpurun("--logs", "1").CombinedOutput()
					t.Logf("the output:\n%s%s", read("output"), log)
				}
			}()
			for rank := range way.ranks {
				testbed.Eventually(t, "the loop", func() bool { return made(fmt.Sprint("ready.", rank)) })
			}
			if way.foreground {
				must(t, proc.Child(job.Process.Pid).Signal(syscall.SIGINT))
				testbed.Eventually(t, "the warning", func() bool { return strings.Contains(read("output"), "Ctrl-C again") })
				must(t, proc.Child(job.Process.Pid).Signal(syscall.SIGINT))
			} else {
				expect(t, gpurun("--cancel", "1"), 0, "")
			}
			testbed.Eventually(t, "the job to end", func() bool {
				out, _ := gpurun("--history", "--json").Output()
				state, _ := testbed.JSONPath(string(out), "jobs.id=1.state")
				return state == "cancelled"
			})
			_ = job.Wait() // other tests check its code
			for rank := range way.ranks {
				starts, signals := read(fmt.Sprint("started.", rank)), read(fmt.Sprint("signals.", rank))
				if saved := made(fmt.Sprintf("saved.%d.ckpt", rank)); !saved || strings.Count(starts, "\n") != 1 ||
					strings.Count(signals, "\n") > 1 {
					t.Errorf("rank %d: saved %v, started as %q, signalled as %q", rank, saved, starts, signals)
				}
			}
			if made("further") {
				t.Error("the wrapper started a further command")
			}
			if made("log") && !strings.Contains(read("log"), "writing the checkpoint") {
				t.Errorf("tee wrote %q", read("log"))
			}
		})
	}
}
