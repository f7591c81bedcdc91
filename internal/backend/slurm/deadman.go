package slurm

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"

	"gpurun/internal/sys/proc"
)

// A deadman sends srun one SIGINT if this process is killed. The parent-death
// signal will not do: it can come again for each of our threads, and at a second
// SIGINT srun kills the task before it has saved its work.
type deadman struct {
	cmd  *exec.Cmd
	pipe io.WriteCloser
}

// deadmanName leaves gpurun out, so that it outlives the killing of every gpurun.
const deadmanName = "srun-deadman"

// startDeadman comes before srun's start, or it would count as part of that task.
func startDeadman() (*deadman, error) {
	cmd := &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{deadmanName}, Dir: "/", Env: []string{"GOMAXPROCS=1"},
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	pipe, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	return &deadman{cmd, pipe}, cmd.Start()
}

func (d *deadman) arm(srun proc.Process) { fmt.Fprintln(d.pipe, srun.PID, srun.Start) }

// disarm is for when srun is gone, or has never started. The deadman then finds nobody to signal.
func (d *deadman) disarm() {
	d.pipe.Close()
	_ = d.cmd.Wait() // the task's reaper may have got there first
}

func serveDeadman() int {
	proc.SetName(deadmanName)
	var srun proc.Process
	text, _ := io.ReadAll(os.Stdin) // it ends when the keeper does
	if _, err := fmt.Sscan(string(text), &srun.PID, &srun.Start); err == nil {
		_ = srun.Signal(syscall.SIGINT) // it may have gone first
	}
	return 0
}
