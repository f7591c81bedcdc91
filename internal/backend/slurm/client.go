package slurm

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"gpurun/internal/backend/slurm/node"
	"gpurun/internal/task/terminal"
	"gpurun/internal/text/display"
)

const timeout = node.Timeout

// A client runs Slurm's programs against one cluster.
type client struct {
	conf    string // SLURM_CONF as it was at submission
	timeout time.Duration
}

func find(program string) (string, error) {
	path, err := exec.LookPath(program)
	if err != nil {
		return "", fmt.Errorf("%s is not on your PATH, so Slurm cannot be reached; use a login node of the cluster, "+
			"or load its module", program)
	}
	return path, nil
}

// ask runs a program that queries or cancels, without the user's defaults for
// it, which could hide a job or change the format.
func (c client) ask(program string, args ...string) (string, error) {
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return slices.ContainsFunc([]string{"SQUEUE_", "SCANCEL_", "SINFO_", "SLURM_CLUSTERS=", "SLURM_CONF="},
			func(prefix string) bool { return strings.HasPrefix(entry, prefix) })
	})
	env = append(env, "SLURM_TIME_FORMAT=%s")
	if c.conf != "" {
		env = append(env, "SLURM_CONF="+c.conf)
	}
	out, _, err := c.run(env, "", program, args...)
	return out, err
}

func (c client) run(env []string, input, program string, args ...string) (out, remarks string, err error) {
	path, err := find(program)
	if err != nil {
		return "", "", err
	}
	limit := cmp.Or(c.timeout, timeout)
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = env, strings.NewReader(input), &stdout, &stderr
	cmd.SysProcAttr, cmd.WaitDelay = terminal.OutOfCtrlCsWay(), time.Second
	err = cmd.Run()
	remarks = oneLine(program, stderr.String())
	switch {
	case program == "squeue" && strings.Contains(remarks, "Invalid user"): // it then lists no job, and exits with 0
		return "", "", fmt.Errorf("uid %d has no entry in the user database, and Slurm can neither start nor list "+
			"its jobs; see getent passwd %[1]d, and ask the administrator", os.Getuid())
	case err == nil:
		return stdout.String(), remarks, nil
	case ctx.Err() != nil:
		return "", "", &downError{program + " gave no answer in " + display.Duration(limit)}
	case hasAny(remarks, "Unable to contact", "Socket timed out", "Zero Bytes", "Connection re"):
		return "", "", &downError{program + ": " + remarks}
	}
	return "", "", fmt.Errorf("%s failed: %s", program, cmp.Or(remarks, err.Error()))
}

func hasAny(text string, signs ...string) bool {
	return slices.ContainsFunc(signs, func(sign string) bool { return strings.Contains(text, sign) })
}

// downError means that a request may or may not have reached the controller.
type downError struct{ detail string }

func (e *downError) Error() string {
	return "Slurm's controller does not answer (" + e.detail + "); check with scontrol ping, and try again later"
}

func isDown(err error) bool {
	var down *downError
	return errors.As(err, &down)
}

func oneLine(program, text string) string {
	var lines []string
	for line := range strings.Lines(text) {
		line = strings.TrimPrefix(strings.TrimPrefix(strings.TrimSpace(line), program+": "), "error: ")
		if line != "" && !slices.Contains(lines, line) {
			lines = append(lines, line)
		}
	}
	return display.Cut(display.Text(strings.Join(lines, "; ")), 600)
}
