package training

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"gpurun/internal/sys/proc"
	"gpurun/internal/test/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

// user runs everything when the tests are root's. It is nobody, since PyTorch looks up its name.
const user = 65534

// A trial is a machine with one GPU, and the programs of testdata.
type trial struct {
	*testing.T
	bed *testbed.Bed
}

func newTrial(t *testing.T) trial {
	prefix := os.Getenv("GPURUN_TEST_PYTHON")
	if prefix == "" {
		t.Skip("set GPURUN_TEST_PYTHON to the prefix of a Python environment with PyTorch, Lightning, accelerate and ipykernel")
	}
	t.Parallel()
	tr := trial{t, testbed.New(t)}
	tr.bed.GPUs("cards 1")
	tr.must(os.CopyFS(tr.bed.Dir, os.DirFS("testdata")))
	tr.bed.Setenv("PATH", filepath.Dir(testbed.Binary(t))+":"+prefix+"/bin:"+os.Getenv("PATH"))
	tr.bed.Setenv("OMP_NUM_THREADS", "1")
	tr.bed.Setenv("GLOO_SOCKET_IFNAME", "lo")
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the output:\n%s", strings.ReplaceAll(tr.read("output"), "........", ""))
		}
	})
	return tr
}

func (t trial) must(err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (t trial) read(name string) string {
	data, _ := os.ReadFile(t.bed.Path(name))
	return string(data)
}

// process is the one whose pid the file has.
func (t trial) process(file string) proc.Process {
	t.Helper()
	pid, err := strconv.Atoi(strings.TrimSpace(t.read(file)))
	t.must(err)
	p, err := proc.Read(pid)
	t.must(err)
	return p
}

func (t trial) has(name string) bool {
	_, err := os.Stat(t.bed.Path(name))
	return err == nil
}

// start runs a command, whose output is added to the file "output".
func (t trial) start(args ...string) *exec.Cmd {
	t.Helper()
	return t.startAs(user, args...)
}

func (t trial) startAs(uid int, args ...string) *exec.Cmd {
	t.Helper()
	cmd := t.bed.Command(args[0], args[1:]...)
	if os.Geteuid() == 0 {
		t.bed.As(uid, cmd)
	}
	output, err := os.OpenFile(t.bed.Path("output"), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o666)
	t.must(err)
	defer output.Close()
	cmd.Stdout, cmd.Stderr = output, output
	t.must(cmd.Start())
	return cmd
}

// finish checks how a command ends, in the words of [os.ProcessState.String].
func (t trial) finish(cmd *exec.Cmd, want string) {
	t.Helper()
	testbed.Eventually(t, cmd.Args[0]+" to end", func() bool { return !testbed.Alive(cmd.Process.Pid) })
	if err := cmd.Wait(); !errors.As(err, new(*exec.ExitError)) {
		t.must(err)
	}
	if got := cmd.ProcessState.String(); got != want {
		t.Errorf("%q ended with %s; want %s", cmd.Args, got, want)
	}
}

func (t trial) run(args ...string) {
	t.Helper()
	t.finish(t.start(args...), "exit status 0")
}

// await waits for a file, which cmd must not end without.
func (t trial) await(cmd *exec.Cmd, name string) {
	t.Helper()
	testbed.Eventually(t, name, func() bool { return t.has(name) || !testbed.Alive(cmd.Process.Pid) })
	if !t.has(name) {
		t.Fatalf("%q ended without making %s", cmd.Args, name)
	}
}

// checkNothingIsLeft finds the task's processes by their directory. gpurun's own may be there too.
func (t trial) checkNothingIsLeft() {
	t.Helper()
	processes, _ := filepath.Glob("/proc/[0-9]*")
	for _, process := range processes {
		dir, _ := os.Readlink(process + "/cwd")
		args, _ := os.ReadFile(process + "/cmdline")
		own := strings.HasPrefix(string(args), "gpurun") || strings.HasPrefix(string(args), "job-supervisor")
		if dir == t.bed.Dir && len(args) > 0 && !own && !strings.Contains(string(args), "evictor") {
			t.Errorf("%q is left", args)
		}
	}
}

// A cause stops a job that has the flags. It calls gone once the task should be.
type cause struct {
	name  string
	flags []string
	stop  func(t trial, job *exec.Cmd, gone func())
}

var (
	ctrlC = cause{"ctrl-c", nil, func(t trial, job *exec.Cmd, gone func()) {
		t.must(proc.Child(job.Process.Pid).Signal(syscall.SIGINT))
		testbed.Eventually(t, "the warning", func() bool { return strings.Contains(t.read("output"), "Ctrl-C again") })
		if t.has("saving.0") {
			t.Error("the first Ctrl-C stopped it")
		}
		t.must(proc.Child(job.Process.Pid).Signal(syscall.SIGINT))
		t.finish(job, "signal: interrupt")
		gone()
	}}
	cancel = cause{"cancel", nil, func(t trial, job *exec.Cmd, gone func()) {
		t.run("gpurun", "--cancel", "1")
		t.finish(job, "exit status 143")
		gone()
	}}
	// The limit is lowered once the loop runs, since nobody knows how long the imports take.
	timeLimit = cause{"time", []string{"--time", "1h"}, func(t trial, job *exec.Cmd, gone func()) {
		t.run("gpurun", "--amend", "1", "--time", "1s")
		t.finish(job, "exit status 124")
		gone()
	}}
	preemption = cause{"preemption", []string{"--preemptible"}, func(t trial, job *exec.Cmd, gone func()) {
		evictor := t.start("gpurun", "gate", "evictor")
		t.await(evictor, "evictor.pid")
		gone()
		t.bed.Open("evictor")
		t.finish(evictor, "exit status 0")
		t.finish(job, "exit status 0")
		if !t.has("resumed.0") {
			t.Error("it did not run again")
		}
	}}
	causes = []cause{ctrlC, cancel, timeLimit, preemption}
)

// stop runs a command under gpurun until all its ranks train, stops it, and
// checks what each stop promises. The first savers ranks must have saved.
func (t trial) stop(c cause, ranks, savers int, command ...string) {
	// With such a grace period, a job that only SIGKILL would end fails the test.
	job := t.start(slices.Concat([]string{"gpurun", "--grace", "10m"}, c.flags, command)...)
	for rank := range ranks {
		t.await(job, fmt.Sprint("ready.", rank))
	}
	c.stop(t, job, func() { t.checkSaved(ranks, savers) })
}

func (t trial) checkSaved(ranks, savers int) {
	for rank := range ranks {
		if rank < savers && !t.has(fmt.Sprintf("saved.%d.ckpt", rank)) {
			t.Errorf("rank %d did not save", rank)
		}
		for _, event := range []string{"started", "signals"} {
			if times := strings.Count(t.read(fmt.Sprint(event, ".", rank)), "\n"); times > 1 {
				t.Errorf("rank %d has %q %d times", rank, event, times)
			}
		}
	}
	if t.has("further") {
		t.Error("the wrapper started a further command")
	}
	t.checkNothingIsLeft()
}
