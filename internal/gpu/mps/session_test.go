package mps

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/sys/proc"
	"gpurun/internal/test/confine"
)

const patience = time.Minute

func TestMain(m *testing.M) {
	if IsGuardian() {
		os.Exit(ServeGuardian())
	}
	confine.Main(m)
}

// rig is a /tmp of the test's own, with the fake program on PATH.
type rig struct {
	*testing.T
	tmp string
}

func newRig(t *testing.T) rig {
	if _, err := exec.LookPath("python3"); err != nil {
		t.Skip("no python3 for the fake " + programName)
	}
	r := rig{T: t}
	fakes, err := filepath.Abs("../../../testdata/bin")
	r.must(err)
	r.tmp, err = os.MkdirTemp("/tmp", "mps") // short enough for a socket
	r.must(err)
	t.Cleanup(func() { os.RemoveAll(r.tmp) })
	t.Setenv("PATH", fakes+":"+os.Getenv("PATH"))
	t.Setenv("FAKE_MPS_LOG", r.tmp+"/calls")
	return r
}

func (r rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func request(shared bool, uuids ...string) Request {
	return Request{Pool: "/pool", Job: "1", UUIDs: uuids, Shared: shared}
}

func (r rig) start(shared bool, uuids ...string) (*Session, daemon) {
	r.Helper()
	s, err := start(request(shared, uuids...), r.tmp, patience)
	r.must(err)
	r.Cleanup(func() { s.Close() })
	d, err := s.home.readDaemon()
	r.must(err)
	return s, d
}

func (r rig) calls() string {
	calls, _ := os.ReadFile(r.tmp + "/calls")
	return string(calls)
}

func (r rig) await(what string, happened func() bool) {
	r.Helper()
	for deadline := time.Now().Add(patience); !happened(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.Fatalf("still waiting for %s", what)
		}
	}
}

func gone(s *Session, d daemon) bool {
	_, err := os.Stat(string(s.home))
	return os.IsNotExist(err) && !d.running()
}

// task starts a process that inherits files, and returns its pid and its end.
func (r rig) task(files ...*os.File) (int, func()) {
	cmd := exec.Command("sleep", "600")
	cmd.ExtraFiles = files
	r.must(cmd.Start())
	child := proc.Child(cmd.Process.Pid)
	end := func() { _, _ = child.Signal(unix.SIGKILL), cmd.Wait() }
	r.Cleanup(end)
	return cmd.Process.Pid, end
}

func (r rig) client(s *Session) (int, func()) {
	pid, end := r.task()
	r.must(os.WriteFile(s.home.path(fmt.Sprint("pipe/client.", pid)), nil, 0o600))
	return pid, end
}

// die does to a session what SIGKILL of its keeper does.
func die(s *Session) {
	close(s.closed)
	s.lease.Close()
}

func TestDevices(t *testing.T) {
	const limit = "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT="
	for _, c := range []struct {
		Request
		daemon, task string
	}{
		{Request{UUIDs: []string{"GPU-b", "GPU-a"}}, "GPU-b,GPU-a", "GPU-b,GPU-a"},
		{
			Request{UUIDs: []string{"GPU-b", "GPU-a"}, Shared: true, LimitMiB: []int64{5, 0}}, "GPU-a,GPU-b",
			"GPU-a,GPU-b " + limit + "1=5M",
		},
		{Request{UUIDs: []string{"", ""}, Indices: []int{2, 5}, LimitMiB: []int64{7, 8}}, "2,5", "0,1 " + limit + "0=7M,1=8M"},
	} {
		if daemon, task := c.devices(); daemon != c.daemon || strings.Join(task, " ") != "CUDA_VISIBLE_DEVICES="+c.task {
			t.Errorf("%+v: got %q and %q", c.Request, daemon, task)
		}
	}
}

func TestDaemonGoesWithItsJobDespiteAStray(t *testing.T) {
	r := newRig(t)
	t.Setenv("GPURUN_JOB_ID", "7")
	var pipe [2]int
	r.must(unix.Pipe2(pipe[:], unix.O_NONBLOCK)) // inherited, like a descriptor from the user's shell
	defer unix.Close(pipe[0])
	s, d := r.start(false, "GPU-a")
	unix.Close(pipe[1])
	if _, err := unix.Read(pipe[0], make([]byte, 1)); err != nil {
		t.Errorf("an inherited pipe is held open: %v", err)
	}
	if env, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", d.Session)); len(env) == 0 ||
		strings.Contains(string(env), "GPURUN_JOB_ID") {
		t.Error("the guardian has a job's id")
	}
	if dir := s.home.path("pipe"); !slices.Contains(s.Env(), "CUDA_MPS_PIPE_DIRECTORY="+dir) ||
		!strings.Contains(r.calls(), " GPU-a "+dir) {
		t.Errorf("the task gets %q after:\n%s", s.Env(), r.calls())
	}
	r.task(s.Lease())
	r.must(s.Close())
	if !gone(s, d) || !strings.HasSuffix(r.calls(), "quit\n") {
		t.Errorf("not gone by quit:\n%s", r.calls())
	}
}

func TestWhoShares(t *testing.T) {
	r := newRig(t)
	first, d := r.start(true, "GPU-a", "GPU-b")
	second, same := r.start(true, "GPU-b", "GPU-a")
	_, overlapping := r.start(true, "GPU-a")
	_, private := r.start(false, "GPU-a", "GPU-b")
	if same.PID != d.PID || overlapping.PID == d.PID || private.PID == d.PID {
		t.Fatalf("the wrong daemons were started:\n%s", r.calls())
	}
	r.must(first.Close())
	if !d.running() {
		t.Fatal("the daemon went with its first job")
	}
	r.must(second.Close())
	if !gone(second, d) {
		t.Fatal("the daemon outlived its last job")
	}
}

func TestJobsJoinWhileOthersLeave(t *testing.T) {
	r := newRig(t)
	var wg sync.WaitGroup
	for range 3 {
		wg.Go(func() {
			for round := range 3 {
				s, err := start(request(true, "GPU-a"), r.tmp, patience)
				if err != nil {
					t.Error(err)
					return
				}
				if d, _ := s.home.readDaemon(); d.broken() {
					t.Errorf("joined %+v", d)
				}
				if round == 1 {
					die(s)
				} else if err := s.Close(); err != nil {
					t.Error(err)
				}
			}
		})
	}
	wg.Wait()
	r.await("the directory to go", func() bool { left, _ := filepath.Glob(r.tmp + "/gpurun-mps-*"); return len(left) == 0 })
}

func TestKilledKeeper(t *testing.T) {
	r := newRig(t)
	s, d := r.start(true, "GPU-a")
	_, endTask := r.task(s.Lease())
	_, endWorker := r.client(s)
	die(s)
	jobs, err := os.OpenFile(s.home.path("jobs"), os.O_RDWR, 0)
	r.must(err)
	if lock(jobs, unix.F_WRLCK) == nil {
		t.Fatal("the task does not hold the lease")
	}
	endTask()
	r.await("the guardian to look for clients", func() bool { return strings.Contains(r.calls(), "get_client_list") })
	r.must(await(jobs, unix.F_RDLCK))
	release(jobs)
	if d.broken() {
		t.Fatal("the daemon was ended under a live client")
	}
	endWorker()
	r.await("the daemon to go", func() bool { return gone(s, d) })
}

func TestKilledGuardianIsReplaced(t *testing.T) {
	r := newRig(t)
	s, d := r.start(false, "GPU-a")
	guardian, err := proc.Read(d.Session)
	r.must(err)
	r.must(kill([]proc.Process{guardian}))
	r.await("another guardian", func() bool {
		return slices.ContainsFunc(proc.All(), func(p proc.Process) bool {
			return p.PID != guardian.PID && slices.Equal(proc.Args(p.PID), []string{GuardianName, string(s.home)})
		})
	})
	if !d.running() {
		t.Fatal("the daemon died with its guardian")
	}
	die(s)
	r.await("the daemon to go", func() bool { return gone(s, d) })
}

func TestNextJobClearsAnOrphan(t *testing.T) {
	r := newRig(t)
	s, d := r.start(false, "GPU-a")
	_, endTask := r.task(s.Lease())
	die(s)
	guardian, err := proc.Read(d.Session)
	r.must(err)
	r.must(guardian.Signal(unix.SIGKILL))
	r.await("the guardian to be reaped", func() bool { return !proc.Exists(guardian.PID) })
	endTask()
	r.start(false, "GPU-b")
	r.await("the orphan to go", func() bool { return gone(s, d) })
}

func TestDeadDaemonIsNotJoined(t *testing.T) {
	r := newRig(t)
	old, d := r.start(true, "GPU-a")
	r.must(kill(d.processes()))
	_, next := r.start(true, "GPU-a")
	r.must(old.Close())
	if !gone(old, d) || !next.running() {
		t.Errorf("old: %+v, new: %+v", d, next)
	}
}

func TestDirectoryThatOthersCanWriteIsPassedOver(t *testing.T) {
	r := newRig(t)
	first, _ := r.start(true, "GPU-a")
	r.must(first.Close())
	r.must(os.Mkdir(string(first.home), 0o700))
	r.must(os.Chmod(string(first.home), 0o777))
	second, _ := r.start(true, "GPU-a")
	if entries, _ := os.ReadDir(string(first.home)); second.home == first.home || len(entries) > 0 {
		t.Errorf("used %s, and left %v", second.home, entries)
	}
}

func TestTerminateClients(t *testing.T) {
	r := newRig(t)
	s, d := r.start(true, "GPU-a")
	ours, _ := r.client(s)
	r.client(s)
	s.TerminateClients([]int{ours, os.Getpid()})
	if calls := r.calls(); strings.Count(calls, "terminate_client") != 1 ||
		!strings.Contains(calls, fmt.Sprintln("terminate_client", d.PID, ours)) {
		t.Errorf("want only %d terminated:\n%s", ours, calls)
	}
}

func TestDaemonThatHangsOnQuitIsKilled(t *testing.T) {
	r := newRig(t)
	t.Setenv("FAKE_MPS_HANG", "quit")
	s, d := r.start(false, "GPU-a")
	r.must(s.Close())
	if !gone(s, d) {
		t.Error("the daemon is still there")
	}
}

func TestStartFailures(t *testing.T) {
	for _, c := range []struct {
		name, value string
		limit       time.Duration
		want        string
	}{
		{"FAKE_MPS_FAIL", "start", patience, "-f ended; its log: Starting control daemon"},
		{"FAKE_MPS_HANG", "start", time.Second, "no answer in time"},
		{"FAKE_MPS_FAIL", "get_default_active_thread_percentage", time.Second, "no answer in time"},
		{"PATH", "", patience, "not on PATH"},
	} {
		t.Run(c.name+"="+c.value, func(t *testing.T) {
			r := newRig(t)
			t.Setenv(c.name, c.value)
			_, err := start(request(false, "GPU-a"), r.tmp, c.limit)
			if err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "\n") {
				t.Fatalf("got %v, want one line with %q", err, c.want)
			}
			var pid int
			_, started, _ := strings.Cut(r.calls(), "start ")
			_, _ = fmt.Sscan(started, &pid)
			r.await("nothing to be left", func() bool {
				left, _ := filepath.Glob(r.tmp + "/gpurun-mps-*")
				return len(left) == 0 && client{pid: pid}.gone()
			})
		})
	}
}

func FuzzParsePIDs(f *testing.F) {
	f.Add("12\n34 56")
	f.Add("Server 12 not found")
	f.Fuzz(func(t *testing.T, reply string) {
		if pids := parsePIDs(reply); len(pids) > 0 && (slices.Min(pids) <= 0 || len(pids) != len(strings.Fields(reply))) {
			t.Fatalf("%q gave %v", reply, pids)
		}
	})
}
