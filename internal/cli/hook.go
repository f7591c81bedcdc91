package cli

import (
	"errors"
	"fmt"
	"os"
	"os/exec"

	"golang.org/x/sys/unix"

	"gpurun/internal/data/state"
	"gpurun/internal/user/config"
	"gpurun/internal/user/hook"
)

func (c *call) hook(words []string) error {
	if len(words) == 0 {
		return c.answerAgent()
	}
	var choice string
	if err := setChoice(&choice, words[0], "install", "remove"); err != nil {
		return fmt.Errorf("--hook: %w", err)
	}
	path, err := hook.SettingsPath()
	if err != nil {
		return err
	}
	program, err := ownName()
	if err != nil {
		return err
	}
	edit, done, already := hook.Install, "added the hook to %s; it applies to the agent's new sessions", "the hook is already in %s"
	if choice == "remove" {
		edit, done, already = hook.Remove, "removed the hook from %s", "the hook is not in %s"
	}
	changed, err := edit(path, program)
	if changed {
		c.tell(done, path)
	} else if err == nil {
		c.tell(already, path)
	}
	return err
}

// answerAgent fails only for a person: no trouble of ours may get in an agent's way.
func (c *call) answerAgent() error {
	if _, err := unix.IoctlGetTermios(0, unix.TCGETS); err == nil {
		return errors.New("--hook answers a coding agent on standard input; set it up with gpurun --hook install")
	}
	if os.Getenv(state.TagVariable) != "" {
		return nil // the agent is itself inside a job or a reservation
	}
	personal, _ := config.LoadPersonal() // --doctor reports a mistake in it
	_, _ = os.Stdout.Write(hook.Answer(os.Stdin, personal.HookPatterns))
	return nil
}

// ownName is "gpurun" if PATH leads to this program, which then may move.
func ownName() (string, error) {
	executable, err := os.Executable()
	if err != nil {
		return "", err
	}
	onPath, _ := exec.LookPath("gpurun")
	found, _ := os.Stat(onPath)
	if self, _ := os.Stat(executable); os.SameFile(self, found) {
		return "gpurun", nil
	}
	return executable, nil
}
