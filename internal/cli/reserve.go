package cli

import (
	"errors"
	"fmt"
	"os"

	"gpurun/internal/backend"
	"gpurun/internal/data/state"

	"golang.org/x/sys/unix"
)

// books reports whether the reservation is for later or for another, and so has no line for eval.
func (c *call) books() bool { return c.gave("at") || c.gave("user") }

func (c *call) book() error {
	if err := errors.Join(c.checkAt(), c.chooseUser(), c.jobs.Open()); err != nil {
		return err
	}
	for _, name := range []string{"mem", "after", "after-any", "max-wait", "no-wait", "priority"} {
		if c.gave(name) {
			return fmt.Errorf("--%s does not go with a booking, which takes whole GPUs at a set time; leave it out",
				name)
		}
	}
	if uid := c.jobs.Whose; uid == backend.Everybody || !mayTouch(uid) {
		return errors.New("only root can book for somebody else, and for one user at a time; leave out --user")
	}
	if err := c.prepare(); err != nil {
		return err
	}
	c.spec.Env, c.spec.Detached = c.spec.Env.OutsideJob(), true
	id, notices, err := c.jobs.Local.Book(c.spec, c.jobs.Whose, c.at)
	if err != nil {
		return err
	}
	for _, notice := range notices {
		if !c.spec.Quiet {
			c.say(notice)
		}
	}
	return c.printIDs([]int64{id})
}

func (c *call) reserve([]string) error {
	c.spec.JSON, c.reported = c.json, true
	if c.books() {
		return c.book()
	}
	s, err := c.snapshot()
	if err != nil {
		return err
	}
	switch j := c.jobs.Queue.Enclosing(s, os.Getenv(state.TagVariable)); {
	case j != nil && j.Reserve:
		return fmt.Errorf("this shell has reservation %s already; extend it with gpurun --amend %[1]s -t TIME, "+
			"or end it with gpurun --cancel %[1]s", j.Key)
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
