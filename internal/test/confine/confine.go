// Package confine keeps tests and the benchmark from harming the machine.
//
// Under root, a program that calls [Enter] becomes three processes:
//
//   - The outer one, which the caller started, makes the cgroups, passes signals
//     on, and ends with the program's exit code.
//   - An init, in new pid and mount namespaces, reaps orphans. It ends the namespace
//     when the program ends, or when its pipe from the outer process closes.
//   - The program proper joins the cgroups, and returns from Enter.
//
// So nothing that the program starts can outlive it, see or signal a stranger, or
// take all of the machine's threads or memory. What the machine does not
// allow is done without.
package confine

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"golang.org/x/sys/unix"

	"gpurun/internal/sys/proc"
)

// variable holds the plan. With any value a program stays where it is, as
// one that its tests start again must. A debugger needs that too.
const variable = "GPURUN_TEST_CONFINED"

// A plan is what the outer process tells the other two.
type plan struct {
	Cgroups []string
	Threads int64 // the machine's limit, which a pid namespace may hide
}

func inherited() (p plan) {
	_ = json.Unmarshal([]byte(os.Getenv(variable)), &p) // one that was set by hand says nothing
	return p
}

// TestShare is what one test binary may take of the machine.
const TestShare = 0.5

// Main is the TestMain of a package whose tests may start processes.
func Main(m interface{ Run() int }) {
	Enter(TestShare)
	os.Exit(m.Run())
}

// Enter must come first, since the program is started again from the top. Its caps
// are a share of the machine's threads and memory.
func Enter(share float64) {
	switch {
	case os.Args[0] == initName && os.Getpid() == 1:
		exit(serveInit())
	case os.Getenv(arrivalVariable) != "":
		moveIn()
	case os.Getenv(variable) == "" && os.Geteuid() == 0:
		if code, ran := runConfined(share); ran {
			exit(code)
		}
	}
}

// exit skips what the race detector and coverage do at the end, which is the program's business.
func exit(code int) { syscall.Exit(code) }

func say(format string, args ...any) { fmt.Fprintf(os.Stderr, "confine: "+format+"\n", args...) }

// runConfined is the outer process. Unless it says that the program ran, nothing of it has.
func runConfined(share float64) (code int, ran bool) {
	self, err := os.Executable()
	if err != nil {
		return 0, false
	}
	p := plan{Threads: threadLimit()}
	p.Cgroups = makeCgroups(int64(share*float64(p.Threads)), int64(share*float64(memoryFigure("MemTotal:"))))
	defer removeCgroups(p.Cgroups)
	encoded, _ := json.Marshal(p) // strings and a number

	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, false
	}
	lifeline, theirs := os.NewFile(uintptr(pair[0]), "lifeline"), os.NewFile(uintptr(pair[1]), "lifeline")
	defer lifeline.Close()
	cmd := &exec.Cmd{
		Path: self, Args: append([]string{initName}, os.Args...),
		Env:   append(os.Environ(), variable+"="+string(encoded)),
		Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr, ExtraFiles: []*os.File{theirs},
		// In a session of its own it is left to clear up after a SIGKILL to our group.
		SysProcAttr: &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWPID | unix.CLONE_NEWNS, Setsid: true},
	}
	err = cmd.Start()
	theirs.Close()
	if err != nil {
		return 0, false
	}
	first := proc.Child(cmd.Process.Pid)
	if _, err := lifeline.Read(make([]byte, 1)); err != nil {
		_ = cmd.Wait() // it may not mount /proc
		return 0, false
	}
	go passOn(catchSignals(), first)
	go followGo(lifeline)
	_ = cmd.Wait() // the status says more
	return exitCode(unix.WaitStatus(cmd.ProcessState.Sys().(syscall.WaitStatus))), true
}

// followGo ends the program if the go test or go run that started it is killed.
func followGo(lifeline *os.File) {
	if parent, err := proc.Read(os.Getppid()); err == nil && parent.Name == "go" {
		proc.AwaitDeath(parent)
		lifeline.Close()
	}
}

// catchSignals includes SIGQUIT, by which go test asks a stuck test for its stacks.
func catchSignals() <-chan os.Signal {
	caught := make(chan os.Signal, 8)
	for _, sig := range []os.Signal{unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGQUIT} {
		if !signal.Ignored(sig) {
			signal.Notify(caught, sig)
		}
	}
	return caught
}

func passOn(caught <-chan os.Signal, to proc.Process) {
	for sig := range caught {
		_ = to.Signal(sig.(unix.Signal)) // it may have just ended
	}
}

func exitCode(status unix.WaitStatus) int {
	if status.Signaled() {
		return 128 + int(status.Signal())
	}
	return status.ExitStatus()
}
