package wrap

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/sys/proc"
)

// A process supervises one task at a time, so none of these tests is parallel.

const patience = time.Minute

var results = map[*Task]chan Result{}

// start runs a script in a directory of its own, and waits for it to make the file "ready".
func start(t *testing.T, script string, grace time.Duration) *Task {
	t.Helper()
	command := Command{Path: "/bin/sh", Args: []string{"sh", "-c", script}, Env: os.Environ(), Dir: t.TempDir(), Grace: grace}
	done := make(chan Result, 1)
	command.Ended = func(result Result) { done <- result }
	task, err := command.Start()
	if err != nil {
		t.Fatal(err)
	}
	results[task] = done
	t.Cleanup(task.Kill)
	eventually(t, "the task to be ready", func() bool { return made(task, "ready") })
	return task
}

func made(task *Task, name string) bool {
	_, err := os.Stat(filepath.Join(task.command.Dir, name))
	return err == nil
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for limit := time.Now().Add(patience); !done(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(limit) {
			t.Fatalf("waited %v for %s", patience, what)
		}
	}
}

func expectResult(t *testing.T, task *Task, want Result) {
	t.Helper()
	select {
	case got := <-results[task]:
		got.Left, _, _ = strings.Cut(got.Left, " ")
		if got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
	case <-time.After(patience):
		t.Fatal("the task has not ended")
	}
	if left := children(); len(left) > 0 {
		t.Errorf("it has left %+v", left)
	}
}

func TestStartNamesAMissingProgram(t *testing.T) {
	if _, err := (Command{Path: "/no/such/program", Args: []string{"program"}}).Start(); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("got %v", err)
	}
}

func TestLeftoversMayFinish(t *testing.T) {
	task := start(t, `setsid sh -c "while kill -0 $$ 2>/dev/null; do sleep 0.01; done; touch uploaded" & touch ready; exit 4`,
		patience)
	expectResult(t, task, Result{Code: 4})
	if !made(task, "uploaded") {
		t.Error("the task was done before its last process")
	}
}

func TestLeftoversAreStoppedAfterTheGrace(t *testing.T) {
	expectResult(t, start(t, "mkfifo f; setsid sh -c ': >f; sleep 600; :' & : <f; touch ready", 10*time.Millisecond),
		Result{Left: "sh"})
}

func TestStopKillsWhatIgnoresIt(t *testing.T) {
	task := start(t, "trap '' TERM; setsid sleep 600 & touch ready; wait", patience)
	task.Ask(unix.SIGTERM)
	task.Kill()
	expectResult(t, task, Result{Code: 137, Signal: unix.SIGKILL, Stopped: true})
}

// A task that sees its stop file and exits with 0 has not finished its work.
func TestATaskThatStopsBeforeItsSignalWasStopped(t *testing.T) {
	if _, err := exec.LookPath("python3"); err != nil {
		t.Skip("no python3")
	}
	// A shell would be held until its signal.
	task := start(t, `mkfifo stop; exec python3 -c 'open("ready", "w"); open("stop").read()'`, patience)
	task.command.BeforeStop = func() {
		if err := os.WriteFile(filepath.Join(task.command.Dir, "stop"), []byte("now\n"), 0o600); err != nil {
			t.Error(err)
		}
		eventually(t, "it to be gone", func() bool { return !proc.Exists(task.pid) })
	}
	task.Ask(unix.SIGTERM)
	expectResult(t, task, Result{Stopped: true})
}

func TestFreezeReachesOtherSessions(t *testing.T) {
	task := start(t, "setsid sh -c ': >ready; exec sleep 600' & wait", patience)
	stopped := func() (count int) {
		for _, pid := range task.PIDs() {
			if p, err := proc.Read(pid); err == nil && p.Stopped() {
				count++
			}
		}
		return count
	}
	task.Freeze()
	eventually(t, "both processes to stop", func() bool { return stopped() == 2 })
	task.Thaw()
	eventually(t, "both to go on", func() bool { return stopped() == 0 })
	task.Freeze()
	task.Ask(unix.SIGTERM)
	expectResult(t, task, Result{Code: 143, Signal: unix.SIGTERM, Stopped: true})
}
