package checkpoint

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"gpurun/internal/sys/proc"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) || strings.Contains(err.Error(), "\n") {
		t.Fatalf("got error %v, want one line with %q", err, words)
	}
}

// cudaJob is a launcher and two CUDA processes, as the fake tool sees them.
type cudaJob struct {
	dir  string
	pids []int
}

func newCUDAJob(t *testing.T) cudaJob {
	if _, err := exec.LookPath("python3"); err != nil {
		t.Skip("no python3")
	}
	j := cudaJob{dir: t.TempDir()}
	fakes, err := filepath.Abs("../../../testdata/bin")
	must(t, err)
	t.Setenv("PATH", j.dir+":"+fakes+":"+os.Getenv("PATH"))
	t.Setenv("FAKE_CHECKPOINT_DIR", j.dir)
	t.Setenv("FAKE_CHECKPOINT_LOG", j.dir+"/log")
	for i := range 3 {
		cmd := exec.Command("sleep", "600")
		must(t, cmd.Start())
		child := proc.Child(cmd.Process.Pid)
		t.Cleanup(func() { _, _ = child.Signal(syscall.SIGKILL), cmd.Wait() })
		if j.pids = append(j.pids, cmd.Process.Pid); i > 0 {
			j.set(t, i, running)
		}
	}
	j.uses(t, 1)
	return j
}

func (j cudaJob) set(t *testing.T, i int, state string) {
	must(t, os.WriteFile(fmt.Sprint(j.dir, "/", j.pids[i]), []byte(state+"\n"), 0o600))
}

func (j cudaJob) uses(t *testing.T, mib int64) {
	must(t, os.WriteFile(j.dir+"/nvidia-smi", fmt.Appendf(nil, "#!/bin/sh\necho %d, %d\n", j.pids[1], mib), 0o700))
}

func (j cudaJob) want(t *testing.T, states ...string) {
	t.Helper()
	for i, want := range states {
		if got, _ := os.ReadFile(fmt.Sprint(j.dir, "/", j.pids[i+1])); string(got) != want+"\n" {
			t.Errorf("CUDA process %d is %q, want %s", i+1, got, want)
		}
	}
}

func TestCheckpointAndResume(t *testing.T) {
	for driver, want := range map[string]string{
		"570": "lock lock checkpoint checkpoint restore restore unlock unlock",
		"550": "--toggle --toggle --toggle --toggle",
	} {
		t.Run(driver, func(t *testing.T) {
			j := newCUDAJob(t)
			t.Setenv("FAKE_CHECKPOINT_DRIVER", driver)
			held, err := Suspend(j.pids)
			must(t, err)
			j.want(t, checkpointed, checkpointed)
			must(t, held.Resume())
			must(t, held.Resume())
			j.want(t, running, running)
			log, _ := os.ReadFile(j.dir + "/log")
			var moves []string
			for line := range strings.Lines(string(log)) {
				if !strings.HasPrefix(line, "--get") && !strings.HasPrefix(line, "--help") {
					moves = append(moves, strings.Fields(strings.TrimPrefix(line, "--action"))[0])
				}
			}
			if got := strings.Join(moves, " "); got != want {
				t.Errorf("the tool was told to %s", got)
			}
		})
	}
}

func TestFailedCheckpointIsUndone(t *testing.T) {
	for _, action := range []string{"lock", "checkpoint"} {
		j := newCUDAJob(t)
		t.Setenv("FAKE_CHECKPOINT_FAIL", fmt.Sprint(action, ":", j.pids[2]))
		_, err := Suspend(j.pids)
		wantError(t, err, fmt.Sprintf(`Could not %s on process ID %d: "operation not supported"`, action, j.pids[2]))
		j.want(t, running, running)
	}
}

func TestHungCheckpointIsUndone(t *testing.T) {
	j := newCUDAJob(t)
	t.Setenv("FAKE_CHECKPOINT_HANG", "checkpoint")
	_, err := suspend(j.pids[1:2], time.Minute, 500*time.Millisecond)
	wantError(t, err, "no answer within 500ms")
	j.want(t, running)
}

func TestResumeAgainLeavesAnothersCheckpoint(t *testing.T) {
	j := newCUDAJob(t)
	j.set(t, 2, checkpointed)
	held, err := Suspend(j.pids)
	must(t, err)
	t.Setenv("FAKE_CHECKPOINT_FAIL", "restore")
	wantError(t, held.Resume(), "Could not restore")
	t.Setenv("FAKE_CHECKPOINT_FAIL", "")
	must(t, held.Resume())
	j.want(t, running, checkpointed)
}

func TestCheckpointRefusals(t *testing.T) {
	j := newCUDAJob(t)
	_, err := Suspend(j.pids[:1])
	wantError(t, err, "no CUDA process")
	j.uses(t, 4_000_000_000)
	_, err = Suspend(j.pids[1:2])
	wantError(t, err, "needs 4000000256 MiB of RAM")
	j.want(t, running)
	t.Setenv("PATH", j.dir)
	wantError(t, Available(), "not on PATH")
}

func TestFreeRAMHeedsEveryCgroup(t *testing.T) {
	root := t.TempDir()
	for name, text := range map[string]string{
		"proc/meminfo":                   "MemFree: 1 kB\nMemAvailable:   8388608 kB\n",
		"proc/7/cgroup":                  "0::/a/b\n",
		"sys/fs/cgroup/a/b/memory.max":   "max\n",
		"sys/fs/cgroup/a/memory.max":     "4294967296\n",
		"sys/fs/cgroup/a/memory.current": "3221225472\n",
		"sys/fs/cgroup/a/memory.stat":    "inactive_file 2097152\nactive_file 1048576\n",
	} {
		must(t, os.MkdirAll(filepath.Dir(root+"/"+name), 0o700))
		must(t, os.WriteFile(root+"/"+name, []byte(text), 0o600))
	}
	if limited, plain := freeMiB(root, 7), freeMiB(root, 8); limited != 1027 || plain != 8192 {
		t.Errorf("got %d MiB in the cgroup and %d outside it", limited, plain)
	}
}
