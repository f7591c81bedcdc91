package sigaction

import (
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"gpurun/internal/sys/proc"
)

// inChild runs the body in a copy of the test that has a process group of its
// own. It continues the copy whenever that stops, and returns all that it printed and did.
func inChild(t *testing.T, body func()) string {
	t.Helper()
	const variable = "SIGACTION_CHILD"
	if os.Getenv(variable) != "" {
		body()
		unix.Exit(0)
	}
	log, err := os.Create(t.TempDir() + "/log")
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env, child.Stdout, child.Stderr = append(os.Environ(), variable+"=1"), log, log
	child.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := child.Start(); err != nil {
		t.Fatal(err)
	}
	for {
		var status unix.WaitStatus
		if _, err := unix.Wait4(child.Process.Pid, &status, unix.WUNTRACED, nil); err != nil {
			t.Fatal(err)
		}
		if status.Stopped() {
			fmt.Fprint(log, "[stopped]")
			_ = proc.Child(child.Process.Pid).Signal(unix.SIGCONT)
			continue
		}
		if status.Signaled() {
			fmt.Fprintf(log, "[%s]", unix.SignalName(status.Signal()))
		}
		text, _ := os.ReadFile(log.Name())
		return string(text)
	}
}

func expect(t *testing.T, want string, body func()) {
	t.Helper()
	if got := inChild(t, body); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func catch(sig syscall.Signal) <-chan os.Signal {
	caught := make(chan os.Signal, 1)
	signal.Notify(caught, sig)
	return caught
}

func TestRaiseKillsInSpiteOfNotify(t *testing.T) {
	expect(t, "[SIGINT]", func() {
		catch(unix.SIGINT)
		Raise(unix.SIGINT)
		fmt.Print("survived")
	})
}

func TestRaiseStopsAndPutsTheHandlerBack(t *testing.T) {
	expect(t, "[stopped]caught", func() {
		caught := catch(unix.SIGTSTP)
		Raise(unix.SIGTSTP)
		signalSelf(unix.SIGTSTP)
		<-caught
		fmt.Print("caught")
	})
}

func TestSendToOthersSparesTheSender(t *testing.T) {
	expect(t, "signal: terminated", func() {
		other := exec.Command("sleep", "60")
		if err := other.Start(); err == nil {
			SendToOthers(unix.SIGTERM)
			fmt.Print(other.Wait())
		}
	})
}

func TestPutOffStopsOnlyAfterwards(t *testing.T) {
	expect(t, "held[stopped]free[stopped]", func() {
		allow, caught := PutOff(unix.SIGTSTP), catch(unix.SIGTSTP)
		signalSelf(unix.SIGTSTP)
		<-caught
		fmt.Print("held")
		allow()
		fmt.Print("free")
		runtime.LockOSThread()
		//nolint:forbidigo // to our own thread, so that it stops before it can exit
		_ = unix.Tgkill(os.Getpid(), unix.Gettid(), unix.SIGTSTP) // which has its default action again
	})
}

func signalSelf(sig unix.Signal) {
	self, _ := proc.Read(os.Getpid()) // without it nothing is sent, which the test shows
	_ = self.Signal(sig)
}
