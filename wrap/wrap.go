// Package wrap runs one command as gpurun does, but with no queue and no GPUs.
//
// The command gets a session of its own, and a terminal if the caller has one.
// One stray Ctrl-C only warns; a second asks it to stop, and a third kills it. It
// counts as ended when its last descendant is gone.
package wrap

import (
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"gpurun/internal/task/supervise"
)

// Command is what to run. It gets the caller's environment and open files.
type Command struct {
	Args       []string       // the program, found on PATH, and its arguments
	StopSignal syscall.Signal // how it is asked to stop. If zero: SIGTERM, or SIGINT for Python that handles only that
	Grace      time.Duration  // from then until SIGKILL
}

// Result is how a command ended.
type Result struct {
	Code        int  // as a shell reports it: 128+N after signal N
	Interrupted bool // Ctrl-C stopped it, whatever it returned
}

// Exit ends this process as the command ended, so that a shell's loop stops after Ctrl-C.
func (r Result) Exit() { supervise.Result{Code: r.Code, Interrupted: r.Interrupted}.Exit() }

// Run runs the command to its end. It takes over this process's signals and
// children, so call it once, as the main work of a program. On a terminal it starts
// that program a second time, with the same arguments: what comes before Run must
// bear being done twice, and what follows should be [Result.Exit].
func (c Command) Run() (Result, error) {
	if len(c.Args) == 0 {
		return Result{}, exec.ErrNotFound
	}
	path, err := exec.LookPath(c.Args[0])
	if err != nil {
		return Result{}, err
	}
	options := supervise.Options{Prefix: filepath.Base(os.Args[0]) + ": "}
	result, fronted := supervise.Front(options)
	if !fronted {
		result, err = c.keep(path, options)
	}
	return Result{Code: result.Code, Interrupted: result.Interrupted}, err
}

func (c Command) keep(path string, options supervise.Options) (supervise.Result, error) {
	console, err := supervise.OpenConsole(options)
	if err != nil {
		return supervise.Result{}, err
	}
	defer console.Close()
	signals := console.Signals()
	task, err := supervise.Command{
		Path: path, Args: c.Args, Env: os.Environ(), StopSignal: c.StopSignal, ExactSignal: c.StopSignal != 0, Grace: c.Grace, Console: console,
	}.Start()
	if err != nil {
		return supervise.Result{}, err
	}
	suspend := func() {
		task.Freeze()
		console.Suspend()
	}
	for {
		select {
		case result := <-task.Done():
			return result, nil
		case stopped := <-task.Suspended():
			if stopped {
				suspend()
			}
		case sig := <-signals:
			switch sig {
			case syscall.SIGINT:
				task.Interrupt()
			case syscall.SIGTERM:
				task.Stop(0, c.Grace)
			case syscall.SIGHUP:
				task.Stop(syscall.SIGHUP, c.Grace)
			case syscall.SIGTSTP:
				suspend()
			case syscall.SIGCONT:
				task.Thaw()
			default:
				task.Signal(sig.(syscall.Signal))
			}
		}
	}
}
