package cli

import (
	"errors"
	"fmt"
	"os"

	"gpurun/internal/pool/state"

	"golang.org/x/sys/unix"
)

func (c *call) reserve([]string) error {
	s, err := c.snapshot()
	if err != nil {
		return err
	}
	switch j := c.jobs.Queue.Enclosing(s, os.Getenv(state.TagVariable)); {
	case j != nil && j.Reserve:
		return fmt.Errorf("this shell has reservation %s already; extend it with gpurun --amend %[1]s -t TIME, or end it with gpurun --cancel %[1]s", j.Key)
	case j == nil && os.Getenv(state.TagVariable) != "":
		// They are left from a reservation that has ended, and must not narrow this one.
		if err := errors.Join(os.Unsetenv(state.TagVariable), os.Unsetenv("CUDA_VISIBLE_DEVICES")); err != nil {
			return err
		}
	}
	if err := c.prepare(); err != nil {
		return err
	}
	return c.run()
}

// failEval gives eval something that fails. An empty line would succeed, and the
// next command would then run on every GPU.
func failEval(code int) {
	if _, err := unix.IoctlGetTermios(1, unix.TCGETS); err != nil {
		fmt.Printf("sh -c 'exit %d'\n", code)
	}
}
