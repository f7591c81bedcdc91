package pause

import (
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"time"
)

var errTimedOut = errors.New("no answer")

// run returns what a program printed, also when it failed. The program stays
// in our process group. One that is stuck in the driver can outlast SIGKILL,
// so after the limit it is given only a moment.
func run(limit time.Duration, program string, args ...string) (string, error) {
	var out strings.Builder
	cmd := exec.Command(program, args...)
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &out, &out, time.Second
	if err := cmd.Start(); err != nil {
		return "", err
	}
	var err error
	done := make(chan struct{})
	go func() {
		err = cmd.Wait()
		close(done)
	}()
	select {
	case <-done:
		return out.String(), err
	case <-time.After(limit):
	}
	_ = cmd.Process.Kill()
	select {
	case <-done:
	case <-time.After(time.Second):
	}
	return "", fmt.Errorf("%w within %v", errTimedOut, limit.Round(time.Millisecond))
}
