package node

import (
	"os"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"gpurun/internal/job"
	"gpurun/internal/task/terminal"
	"gpurun/wrap"
)

// supervisorName is that process's first argument. The second is its end of the warden's pipe.
const supervisorName = "gpurun-node"

// ward runs the supervisor, and stops the task if the supervisor is killed.
func ward(spec *job.Spec) (code int, err error) {
	console, err := terminal.OpenConsole(terminal.Options{Prefix: job.Prefix, Quiet: true})
	if err != nil {
		return 0, err
	}
	signals := console.Signals()
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_NONBLOCK); err != nil {
		return 0, os.NewSyscallError("pipe", err)
	}
	unix.CloseOnExec(ends[1])
	ended := make(chan wrap.Result, 1)
	command := wrap.Command{
		Path: "/proc/self/exe", Args: append([]string{supervisorName, strconv.Itoa(ends[0])}, os.Args[2:]...),
		Env:        os.Environ(),
		StopSignal: spec.NamedSignal(), Grace: spec.GraceFor(job.Cancelled), GraceOnly: true,
		Outlive: true, Ended: func(result wrap.Result) { ended <- result },
	}
	if _, err := command.Start(); err != nil {
		return 0, err
	}
	for {
		select {
		case sig := <-signals:
			_, _ = unix.Write(ends[1], []byte{byte(sig.(syscall.Signal))}) // a pipe that is full has had them all
		case result := <-ended:
			return result.Code, nil
		}
	}
}

// followWarden calls hear with each signal that the warden gets, and returns when it is dead.
func followWarden(pipe *os.File, hear func(syscall.Signal)) {
	for sig := make([]byte, 1); ; {
		if _, err := pipe.Read(sig); err != nil {
			return
		}
		hear(syscall.Signal(sig[0]))
	}
}
