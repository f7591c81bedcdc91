package slurm

import (
	"fmt"
	"io"
	"os/exec"
	"syscall"
)

// A deadman sends srun one SIGINT if this process is killed. The parent-death
// signal will not do: it can come again for each of our threads, and at a second
// SIGINT srun kills the task before it has saved its work.
type deadman struct {
	cmd  *exec.Cmd
	pipe io.WriteCloser
}

// startDeadman comes before srun's start, or it would count as part of that task.
func startDeadman() (*deadman, error) {
	cmd := exec.Command("/bin/sh", "-c", `read -r pid && ! read -r _ && kill -INT "$pid"`)
	cmd.Dir, cmd.Env, cmd.SysProcAttr = "/", []string{}, &syscall.SysProcAttr{Setsid: true}
	pipe, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	return &deadman{cmd, pipe}, cmd.Start()
}

func (d *deadman) arm(pid int) { fmt.Fprintln(d.pipe, pid) }

// disarm may be called again.
func (d *deadman) disarm() {
	fmt.Fprint(d.pipe, "\n\n") // enough lines, armed or not
	_ = d.cmd.Wait()           // the task's reaper may have got there first
}
