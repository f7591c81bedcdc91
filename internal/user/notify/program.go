package notify

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"gpurun/internal/data/history"
	"gpurun/internal/sys/proc"
	"gpurun/internal/text/display"
)

const (
	desktopProgram = "notify-send"
	senderVariable = "GPURUN_NOTIFY_SENDER"
)

// Delivers reports whether one of this process's notices has started that
// process. What a program leaves running, as mail does, is no part of the job.
func Delivers(pid int) bool { return proc.Getenv(pid, senderVariable) == strconv.Itoa(os.Getpid()) }

func (n Notice) runCommand(ctx context.Context, args []string) error {
	if err := n.run(ctx, args); err != nil {
		return fmt.Errorf("the notify command %s %w; check command under [notify] in your settings",
			display.Command(args[:1]), err)
	}
	return nil
}

func hasDesktop() bool {
	_, err := exec.LookPath(desktopProgram)
	return err == nil
}

// alert is for a user with no settings.
func (n Notice) alert(ctx context.Context) error {
	// Over ssh, the desktop is not where the user sits.
	remote := slices.ContainsFunc(n.Env, func(v string) bool { return strings.HasPrefix(v, "SSH_CONNECTION=") })
	if remote && n.Bell() {
		return nil
	}
	// notify-send reads markup and backslash escapes in the body.
	body := strings.ReplaceAll(escapeMarkup(n.body()), `\`, `\\`)
	if hasDesktop() && n.run(ctx, []string{desktopProgram, "--app-name=gpurun", "--", title(), body}) == nil || n.Bell() {
		return nil
	}
	return errNowhere
}

// run leaves the program in the keeper's process group, which is how the keeper
// tells its own helpers from the task.
func (n Notice) run(ctx context.Context, args []string) error {
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Env = append(slices.Clone(n.Env),
		"GPURUN_NOTIFY_EVENT="+n.event(), "GPURUN_NOTIFY_TEXT="+n.message(), senderVariable+"="+strconv.Itoa(os.Getpid()))
	// The task may be starting just now, with a copy of its lease open for it to
	// inherit. Each nil closes a descriptor, from 3 to 63.
	cmd.ExtraFiles = make([]*os.File, 61)
	cmd.Cancel = func() error { return killTree(proc.Child(cmd.Process.Pid)) }
	// Files and not pipes, so that what the program leaves running is neither
	// waited for nor cut off.
	input, err := scratch(encode(history.JSON(n.Job)))
	if err != nil {
		return fmt.Errorf("could not be started (%w)", err)
	}
	defer input.Close()
	complaints, err := scratch(nil)
	if err != nil {
		return fmt.Errorf("could not be started (%w)", err)
	}
	defer complaints.Close()
	cmd.Stdin, cmd.Stderr = input, complaints

	var exit *exec.ExitError
	switch err := cmd.Run(); {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return errors.New("did not finish in time, and was killed")
	case errors.As(err, &exit):
		return fmt.Errorf("failed (%s%s)", exit.ProcessState, firstLine(complaints))
	default:
		return fmt.Errorf("could not be started (%w)", cmp.Or(errors.Unwrap(err), err))
	}
}

func scratch(content []byte) (*os.File, error) {
	fd, err := unix.MemfdCreate("gpurun-notice", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), "notice")
	if _, err := file.WriteAt(content, 0); err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

// firstLine leaves out a line that may quote a URL.
func firstLine(file *os.File) string {
	start := make([]byte, 200)
	n, _ := file.ReadAt(start, 0) // a short file is no failure
	line, _, _ := bytes.Cut(bytes.TrimSpace(start[:n]), []byte("\n"))
	if len(line) == 0 || bytes.Contains(line, []byte("://")) {
		return ""
	}
	return ": " + display.Text(string(line))
}

func killTree(p proc.Process) error {
	// Stopped, it neither forks nor reaps while we look.
	err := p.Signal(unix.SIGSTOP)
	if errors.Is(err, unix.ESRCH) {
		return err
	}
	for _, child := range proc.Children(p.PID) {
		_ = killTree(child) // it may have ended
	}
	return p.Signal(unix.SIGKILL)
}
