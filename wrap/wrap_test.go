package wrap_test

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"gpurun/internal/sys/proc"
	"gpurun/internal/test/confine"
)

// Under the name "guard", the test binary is the example.
func TestMain(m *testing.M) {
	if os.Args[0] == "guard" {
		ExampleCommand_Run()
	}
	confine.Main(m)
}

func guard(args ...string) *exec.Cmd {
	return &exec.Cmd{
		Path: "/proc/self/exe", Args: append([]string{"guard"}, args...), SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
}

func TestStreamsAndExitCodeComeThrough(t *testing.T) {
	cmd := guard("sh", "-c", "cat; exit 3")
	cmd.Stdin = strings.NewReader("typed")
	if out, _ := cmd.Output(); string(out) != "typed" || cmd.ProcessState.ExitCode() != 3 {
		t.Errorf("got %q and %v", out, cmd.ProcessState)
	}
}

func TestMissingProgramIsAnError(t *testing.T) {
	for _, args := range [][]string{{"no-such-program"}, nil} {
		if out, err := guard(args...).CombinedOutput(); err == nil || !strings.Contains(string(out), "not found") {
			t.Errorf("%q: got %q and %v", args, out, err)
		}
	}
}

func TestSIGTERMStopsTheCommandAndWhatItDetached(t *testing.T) {
	cmd := guard("sh", "-c", "setsid sh -c 'echo ready; exec sleep 600' & wait")
	out, err := cmd.StdoutPipe()
	if err != nil || cmd.Start() != nil {
		t.Fatal("cannot start the example: ", err)
	}
	if line, _ := bufio.NewReader(out).ReadString('\n'); line != "ready\n" {
		t.Fatalf("got %q", line)
	}
	if err := proc.Child(cmd.Process.Pid).Signal(syscall.SIGTERM); err != nil {
		t.Fatal(err)
	}
	_, _ = io.Copy(io.Discard, out) // ends when the detached process has gone too
	if _ = cmd.Wait(); cmd.ProcessState.ExitCode() != 143 {
		t.Errorf("got %v", cmd.ProcessState)
	}
}
