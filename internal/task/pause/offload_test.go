package pause

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"gpurun/internal/sys/proc"
)

const patience = time.Minute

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

// newHome is also where the sockets go, so its path is short.
func newHome(t *testing.T) string {
	home, err := os.MkdirTemp("/tmp", "pause")
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(home) })
	t.Setenv("HOME", home)
	return home
}

func needPython(t *testing.T) {
	if _, err := exec.LookPath("python3"); err != nil {
		t.Skip("no python3")
	}
}

type trainer struct {
	Server
	cmd *exec.Cmd
}

// train runs a script that uses the real helper. offload is a Python statement.
func train(t *testing.T, register, offload string) trainer {
	needPython(t)
	cmd := exec.Command("python3", "-uBc", `
import gpurun._pause_server, os, time
home = gpurun._pause_server._SOCKET_DIR = os.environ["HOME"]
gpurun._pause_server._RECHECK_SECONDS = 0.05
def meet(ranks):
    open(f"{home}/rank{os.getpid()}", "w").close()
    while sum(name.startswith("rank") for name in os.listdir(home)) < ranks:
        time.sleep(0.01)
def offload():
    `+offload+`
server = gpurun.GpuPauseServer(register=`+register+`)
print(os.getpid(), server.socket_path)
while True:
    server.check(offload)
    time.sleep(0.01)`)
	cmd.Env, cmd.Stderr = append(os.Environ(), "PYTHONPATH=../../user/pyhelper"), t.Output()
	out, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	child := proc.Child(cmd.Process.Pid)
	t.Cleanup(func() { _, _ = child.Signal(syscall.SIGKILL), cmd.Wait() })
	tr := trainer{cmd: cmd}
	_, err = fmt.Fscanln(out, &tr.PID, &tr.Socket)
	must(t, err)
	return tr
}

func wantReply(t *testing.T, socket, command, want string) {
	t.Helper()
	if got, err := Send(socket, command, patience); got != want || err != nil {
		t.Fatalf("%s: got %q, %v; want %q", command, got, err, want)
	}
}

func wantStack(t *testing.T, want ...int) {
	t.Helper()
	stack, err := Stack()
	must(t, err)
	if !slices.EqualFunc(stack, want, func(s Server, pid int) bool { return s.PID == pid }) {
		t.Fatalf("the stack is %v, want pids %v", stack, want)
	}
}

func TestRanksPauseTogether(t *testing.T) {
	home := newHome(t)
	a, b, other := train(t, "True", "meet(2)"), train(t, "False", "meet(2)"), train(t, "True", "pass")
	held, err := offload([]int{a.PID, b.PID}, home, patience)
	must(t, err)
	wantStack(t, other.PID, a.PID, os.Getpid())
	wantReply(t, a.Socket, "status", "paused")
	wantReply(t, b.Socket, "status", "paused")
	wantReply(t, other.Socket, "status", "running")

	top, err := Top()
	must(t, err)
	for _, step := range [][2]string{
		{"resume", "not_paused"}, {"PAUSE", "ok"}, {"pause", "already_paused"}, {"status", "paused"},
		{"resume", "ok"}, {"status", "running"}, {"dance", "unknown_command"},
	} {
		wantReply(t, top, step[0], step[1])
	}
	if info, err := os.Stat(top); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("our socket: %v, %v", info, err)
	}

	must(t, held.Resume())
	must(t, held.Resume())
	wantStack(t, other.PID, a.PID)
	wantReply(t, a.Socket, "status", "running")
	wantReply(t, b.Socket, "status", "running")
	if _, err := os.Stat(top); err == nil {
		t.Error("our socket is still there")
	}
}

func TestUnrelatedJobsResumeInEitherOrder(t *testing.T) {
	home := newHome(t)
	jobs := []trainer{train(t, "True", "pass"), train(t, "True", "pass")}
	for first := range jobs {
		var held []Parked
		for _, job := range jobs {
			h, err := offload([]int{job.PID}, home, patience)
			must(t, err)
			held = append(held, h)
		}
		wantStack(t, jobs[0].PID, os.Getpid(), jobs[1].PID, os.Getpid())
		must(t, held[first].Resume())
		wantReply(t, jobs[first].Socket, "status", "running")
		wantReply(t, jobs[1-first].Socket, "status", "paused")
		must(t, held[1-first].Resume())
		wantStack(t, jobs[0].PID, jobs[1].PID)
	}
}

func TestAnothersPauseIsLeftAlone(t *testing.T) {
	home := newHome(t)
	job := train(t, "False", "pass")
	wantReply(t, job.Socket, "pause", "ok")
	held, err := offload([]int{job.PID}, home, patience)
	must(t, err)
	must(t, held.Resume())
	wantReply(t, job.Socket, "status", "paused")
}

func TestFailureResumesTheRest(t *testing.T) {
	home := newHome(t)
	good, bad := train(t, "True", "pass"), train(t, "True", "raise MemoryError('no room')")
	_, err := offload([]int{good.PID, bad.PID}, home, patience)
	wantError(t, err, "no room")
	wantReply(t, good.Socket, "status", "running")
	wantStack(t, good.PID, bad.PID)
}

func TestSlowServerTimesOut(t *testing.T) {
	home := newHome(t)
	job := train(t, "True", "meet(2)")
	_, err := offload([]int{job.PID}, home, 300*time.Millisecond)
	wantError(t, err, "did not answer pause within 300ms")
	wantStack(t, job.PID)
}

func TestResumeAfterTheJobDied(t *testing.T) {
	home := newHome(t)
	job := train(t, "True", "pass")
	held, err := offload([]int{job.PID}, home, patience)
	must(t, err)
	must(t, proc.Child(job.cmd.Process.Pid).Signal(syscall.SIGKILL))
	_ = job.cmd.Wait()
	must(t, held.Resume())
	wantStack(t)
}

func TestKilledPauserFreesEveryRank(t *testing.T) {
	var a, b int
	if _, err := fmt.Sscan(os.Getenv("PAUSE_TEST_PIDS"), &a, &b); err == nil {
		_, err := offload([]int{a, b}, os.Getenv("HOME"), patience)
		fmt.Println(err)
		time.Sleep(patience)
		return
	}
	newHome(t)
	ranks := []trainer{train(t, "True", "pass"), train(t, "True", "pass")}
	train(t, "True", "pass")
	pauser := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	pauser.Env = append(os.Environ(), fmt.Sprintf("PAUSE_TEST_PIDS=%d %d", ranks[0].PID, ranks[1].PID))
	out, err := pauser.StdoutPipe()
	must(t, err)
	must(t, pauser.Start())
	line, _ := bufio.NewReader(out).ReadString('\n')
	_, _ = proc.Child(pauser.Process.Pid).Signal(syscall.SIGKILL), pauser.Wait()
	if line != "<nil>\n" {
		t.Fatalf("the pauser said %q", line)
	}
	deadline := time.Now().Add(patience)
	for _, rank := range ranks {
		for reply := ""; reply != "running"; time.Sleep(10 * time.Millisecond) {
			if reply, _ = Send(rank.Socket, "status", patience); time.Now().After(deadline) {
				t.Fatalf("process %d is still %s", rank.PID, reply)
			}
		}
	}
}

func TestNotOffered(t *testing.T) {
	home := newHome(t)
	job := os.Getppid()
	// The name says that it is the job's, and the peer's pid says otherwise.
	misnamed, err := net.Listen("unix", fmt.Sprintf("%s/gpu_pause.%d.sock", home, job))
	must(t, err)
	defer misnamed.Close()
	for _, pids := range [][]int{nil, {job}} {
		if _, err := offload(pids, home, patience); !errors.Is(err, ErrNotOffered) {
			t.Errorf("pids %v: got %v", pids, err)
		}
	}
	wantStack(t)
}

func TestSendToABadServer(t *testing.T) {
	socket := newHome(t) + "/s"
	_, err := Send(socket, "status", patience)
	wantError(t, err, "cannot reach")
	listener, err := net.Listen("unix", socket)
	must(t, err)
	defer listener.Close()
	for says, want := range map[string]string{
		"": "hung up", "hello\x1b[2J\n": `it said "hello [2J"`, greeting + "\n": "hung up",
	} {
		go func() {
			if c, err := listener.Accept(); err == nil {
				fmt.Fprint(c, says)
				c.Close()
			}
		}()
		_, err = Send(socket, "status", patience)
		wantError(t, err, want)
	}
	_, err = Send(socket, "status", 50*time.Millisecond)
	wantError(t, err, "did not answer")
}

func TestTop(t *testing.T) {
	home := newHome(t)
	_, err := Top()
	wantError(t, err, "no gpu_pause server")
	if entries, _ := os.ReadDir(home); len(entries) > 0 {
		t.Errorf("looking made %v", entries)
	}
	for _, step := range []struct{ file, text, want string }{
		{".gpu_pause.sock", "", home + "/.gpu_pause.sock"},
		{stackName, fmt.Sprintf("%d:/old\n%[1]d:/a:b\nnoise\n-1:/all\n0:/group\n2147483647:/dead\n", os.Getpid()), "/a:b"},
	} {
		must(t, os.WriteFile(home+"/"+step.file, []byte(step.text), 0o600))
		if got, err := Top(); got != step.want {
			t.Errorf("got %q, %v; want %q", got, err, step.want)
		}
	}
}

func FuzzStack(f *testing.F) {
	f.Add("12:/tmp/a.sock\r\nx\n 7:b:c")
	f.Fuzz(func(t *testing.T, text string) {
		stack := parseStack(text)
		if again := parseStack(string(formatStack(stack))); !slices.Equal(stack, again) {
			t.Fatalf("%v came back as %v", stack, again)
		}
	})
}
