package container

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"gpurun/internal/job"
	"gpurun/internal/text/display"
)

// An engine is how the task has reached one: with the same sudo, options and variables.
type engine struct {
	Args []string `json:"args"`
	Env  []string `json:"env"`
}

func engineOf(c command, env job.Env) engine {
	prefixes := strings.Fields("DOCKER_ CONTAINER PODMAN_ NERDCTL_ STORAGE_ XDG_ HOME= PATH= SSH_AUTH_SOCK=")
	return engine{c.reach, slices.DeleteFunc(slices.Clone(env), func(setting string) bool {
		return !slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(setting, prefix) })
	})}
}

func (e engine) equals(other engine) bool {
	return slices.Equal(e.Args, other.Args) && slices.Equal(e.Env, other.Env)
}

// command goes through env, which searches the task's PATH. It stays in our process
// group, and so is not taken for a part of the task.
func (e engine) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "/usr/bin/env", slices.Concat(e.Args, args)...)
	cmd.Env, cmd.WaitDelay = job.Env(os.Environ()).Unmarked().With(e.Env...), time.Second
	return cmd
}

// callTimeout is long, since an engine that is pulling an image can be very slow.
const callTimeout = time.Minute

// call tries again after a shutdown's signals, which reach every process of a login just as a stop begins.
func (e engine) call(args ...string) ([]byte, error) {
	out, err := e.callOnce(args)
	if exit, failed := errors.AsType[*exec.ExitError](err); failed {
		if sig := exit.Sys().(syscall.WaitStatus).Signal(); sig == syscall.SIGTERM || sig == syscall.SIGHUP {
			return e.callOnce(args)
		}
	}
	return out, err
}

func (e engine) callOnce(args []string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	var complaint bytes.Buffer
	cmd := e.command(ctx, args...)
	cmd.Stderr = &complaint
	out, err := cmd.Output()
	if err == nil || errors.Is(err, exec.ErrWaitDelay) {
		return out, nil
	}
	if lines := strings.TrimSpace(complaint.String()); lines != "" {
		err = errors.New(display.Text(lines[strings.LastIndexByte(lines, '\n')+1:]))
	}
	return out, fmt.Errorf("%s %s: %w", display.Command(e.Args), args[0], err)
}

// An inspection is the part of `inspect` on which Docker, Podman and nerdctl agree.
type inspection struct {
	ID    string
	State struct {
		Status, StartedAt, FinishedAt string
		Running, Paused, Restarting   bool
		PID, ExitCode                 int
	}
	Config struct{ Labels map[string]string }
}

func (i inspection) runs() bool {
	return i.State.Running || i.State.Paused || i.State.Restarting || i.State.Status == "stopping"
}

func (i inspection) hasExited() bool {
	return i.State.Status == "exited" || i.State.Status == "stopped"
}

func (i inspection) started() time.Time {
	when, _ := time.Parse(time.RFC3339Nano, i.State.StartedAt) // or it counts as the oldest
	return when
}

// list describes the job's containers, whether they run or not.
func (e engine) list(tag string) (all []inspection, err error) {
	// One may be removed between the two calls, which fails the second.
	for range 3 {
		var out []byte
		out, err = e.call("ps", "--all", "--quiet", "--no-trunc", "--filter", "label="+jobLabel+"="+tag)
		ids := slices.DeleteFunc(strings.Fields(string(out)), func(word string) bool { return !isID(word) })
		if err != nil || len(ids) == 0 {
			return nil, err
		}
		out, err = e.call(append([]string{"container", "inspect"}, ids...)...)
		if err == nil {
			err = json.Unmarshal(out, &all)
			return slices.DeleteFunc(all, func(i inspection) bool { return !isID(i.ID) }), err
		}
	}
	return nil, err
}

const idLength = 64

func isID(word string) bool {
	return len(word) == idLength && strings.Trim(word, "0123456789abcdef") == ""
}
