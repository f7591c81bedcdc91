package confine

import (
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/sys/proc"
)

const (
	initName = "confine-init"

	// arrivalVariable is set for the program that init starts, and for none of its children.
	arrivalVariable = "GPURUN_TEST_ARRIVING"

	// passed is the descriptor of init's lifeline.
	passed = 3

	clearingTime = 10 * time.Second
)

// serveInit is the first process of the namespace. When it returns, the kernel kills the rest.
func serveInit() (code int) {
	unix.CloseOnExec(passed)
	lifeline := os.NewFile(passed, "lifeline")
	self, err := os.Executable()
	if err != nil || mountProc() != nil {
		return 1
	}
	scatterPIDs()
	caught := catchSignals()
	pid, err := syscall.ForkExec(self, os.Args[1:], &syscall.ProcAttr{
		Env: append(os.Environ(), arrivalVariable+"=1"), Files: []uintptr{0, 1, 2},
		Sys: &syscall.SysProcAttr{Setpgid: true},
	})
	if err != nil {
		return 1
	}
	program := proc.Child(pid)
	_, _ = lifeline.Write([]byte{1}) // if the outer process is gone, the reading tells
	go passOn(caught, program)
	go func() {
		_, _ = io.Copy(io.Discard, lifeline)
		_ = program.Signal(unix.SIGKILL) // it may have just ended
	}()
	status := reapUntil(pid)

	killTheRest()
	cgroups := inherited().Cgroups
	refusals := capsMet(cgroups)
	removeCgroups(cgroups) // the outer process may not be there to do it

	// Words come last, since writing to a reader that has gone is fatal.
	if status.Signaled() {
		say("%s was ended by %s", os.Args[1], unix.SignalName(status.Signal()))
	}
	for _, refusal := range refusals {
		say("%s", refusal)
	}
	return exitCode(status)
}

// mountProc first makes sure that no mount of ours spreads to the machine.
func mountProc() error {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return err
	}
	return unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "")
}

// scatterPIDs starts the count at random. Namespaces that run side by side would otherwise
// use the same pids at the same time, and meet at names such as /tmp/gpu_pause.PID.sock.
func scatterPIDs() {
	eighth := number("/proc/sys/kernel/pid_max") / 8
	last := strconv.FormatInt(eighth+rand.Int64N(6*eighth), 10)
	_ = set("/proc/sys/kernel/ns_last_pid", last) // not every kernel has it
}

func reapUntil(program int) (status unix.WaitStatus) {
	for {
		if pid, _ := unix.Wait4(-1, &status, unix.WALL, nil); pid == program {
			return status
		}
	}
}

// killTheRest empties the cgroups while there is still somebody to remove them.
func killTheRest() {
	for deadline := time.Now().Add(clearingTime); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		for _, p := range proc.All() {
			_ = p.Signal(unix.SIGKILL) // which refuses pid 1
		}
		for {
			pid, err := unix.Wait4(-1, nil, unix.WALL|unix.WNOHANG, nil)
			if errors.Is(err, unix.ECHILD) {
				return
			}
			if pid <= 0 {
				break
			}
		}
	}
}

// moveIn is the program's part. Init stays outside the caps, so that it can always clear up.
func moveIn() {
	_ = os.Unsetenv(arrivalVariable) // the name is valid
	for _, dir := range inherited().Cgroups {
		if err := set(dir+"/cgroup.procs", "0"); err != nil {
			say("running without a cap: %v", err)
		}
	}
}
