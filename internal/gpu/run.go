package gpu

import (
	"fmt"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"gpurun/internal/sys/proc"
)

// Run returns what one of NVIDIA's programs printed, also when it failed. The
// program stays in our process group. One that is stuck in the driver can
// outlast SIGKILL, so after the limit it is given only a moment.
func Run(cmd *exec.Cmd, limit time.Duration) (string, error) {
	var out strings.Builder
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &out, &out, time.Second
	if err := cmd.Start(); err != nil {
		return "", err
	}
	program := proc.Child(cmd.Process.Pid)
	var err error
	done := make(chan struct{})
	go func() { err = cmd.Wait(); close(done) }()
	select {
	case <-done:
		return out.String(), err
	case <-time.After(limit):
	}
	_ = program.Signal(syscall.SIGKILL) // it may have just ended
	select {
	case <-done:
	case <-time.After(250 * time.Millisecond):
	}
	return "", fmt.Errorf("no answer within %v", limit.Round(time.Millisecond))
}
