package local

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"gpurun/internal/pool/queue"
	"gpurun/internal/sys/proc"
	"gpurun/internal/task/supervise"
)

// The names under which this program is started again. A child reads lines of
// JSON on its standard input, and answers on its standard output.
const (
	detachedName = "gpurun-keeper"
	runnerName   = "gpurun-run"
)

// How a detached keeper's answers begin. Any other line is a notice.
const (
	queuedReply  = "queued "
	refusedReply = "refused "
)

// Child returns this process's work, if a gpurun has started it as a keeper.
func Child() func() {
	switch os.Args[0] {
	case detachedName:
		return serveDetached
	case runnerName:
		return serveRuns
	}
	return nil
}

func startChild(name string, env []string) (cmd *exec.Cmd, orders io.WriteCloser, answers *bufio.Reader, err error) {
	cmd = &exec.Cmd{Path: "/proc/self/exe", Args: []string{name}, Env: env, SysProcAttr: &syscall.SysProcAttr{Setsid: true}}
	if orders, err = cmd.StdinPipe(); err != nil {
		return nil, nil, nil, err
	}
	out, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return nil, nil, nil, fmt.Errorf("cannot start a keeper: %w", err)
	}
	return cmd, orders, bufio.NewReader(out), nil
}

// becomeChild moves the pipes to the parent out of the task's way.
func becomeChild(name string) (orders *bufio.Reader, answers *os.File) {
	proc.SetName(name)
	var pipes [2]*os.File
	null, _ := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0) // the parent has just opened it
	for fd := range pipes {
		moved, _ := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 3)
		pipes[fd] = os.NewFile(uintptr(moved), "parent")
		_ = unix.Dup2(null, fd)
	}
	unix.Close(null)
	return bufio.NewReader(pipes[0]), pipes[1]
}

// Detach hands the job to a keeper of its own, and returns once it is safely queued.
func Detach(spec *Spec, tell func(notice string)) (id int64, err error) {
	env := OutsideJob(os.Environ())
	if paths := queue.Locate(); paths.Custom {
		env = withVariables(env, "GPURUN_DIR="+paths.Live)
	}
	cmd, orders, answers, err := startChild(detachedName, env)
	if err != nil {
		return 0, err
	}
	defer cmd.Process.Release()        //nolint:errcheck // it is not ours to wait for
	_, _ = orders.Write(spec.Encode()) // a failure shows as no answer
	orders.Close()
	for {
		line, err := answers.ReadString('\n')
		if err != nil {
			return 0, errors.New("the job's keeper died before it had queued the job")
		}
		line = strings.TrimSuffix(line, "\n")
		if id, queued := strings.CutPrefix(line, queuedReply); queued {
			return strconv.ParseInt(id, 10, 64)
		}
		if reason, isRefused := strings.CutPrefix(line, refusedReply); isRefused {
			return 0, errors.New(reason)
		}
		tell(strings.TrimPrefix(line, Prefix))
	}
}

func serveDetached() {
	proc.CloseInherited()
	orders, answers := becomeChild(detachedName)
	words := &logWriter{before: answers}
	j, err := queueDetached(orders, words)
	if err != nil {
		fmt.Fprintf(answers, "%s%s\n", refusedReply, strings.ReplaceAll(err.Error(), "\n", " "))
		return
	}
	fmt.Fprintf(answers, "%s%d\n", queuedReply, j.id())
	words.before = nil
	answers.Close()
	defer j.copyLog(words)()
	j.live()
}

func queueDetached(orders io.Reader, words *logWriter) (*job, error) {
	data, _ := io.ReadAll(orders) // what is cut short does not decode
	spec, err := DecodeSpec(data)
	if err != nil {
		return nil, err
	}
	unix.Umask(spec.Umask)
	console, err := supervise.OpenConsole(supervise.Options{Prefix: Prefix, Quiet: spec.Quiet, Words: words})
	if err != nil {
		return nil, err
	}
	j, err := newJob(spec, console)
	for floor := int64(0); err == nil; {
		var end *ending
		if end, err = j.submit(floor); end != nil {
			err = errors.New("the job was not queued")
		}
		if err != nil || spec.ID != 0 || !j.store.Has(j.id(), specName) {
			break
		}
		// The pool has forgotten its ids, and this one names an older job's files.
		j.member.Withdraw("was withdrawn")
		var ids []int64
		if ids, err = j.store.IDs(); err == nil {
			floor = slices.Max(append(ids, j.id()))
		}
	}
	if err != nil {
		return nil, err
	}
	if err = j.storeDurably(words); err != nil {
		j.member.Withdraw("could not be stored")
		return nil, fmt.Errorf("cannot store the job (%w); set XDG_STATE_HOME to a directory with room, or run it without -d", err)
	}
	return j, nil
}

func (j *job) storeDurably(words *logWriter) (err error) {
	if j.dir, err = j.store.Make(j.id()); err != nil {
		return err
	}
	if err = words.open(j); err != nil {
		return err
	}
	_ = j.store.Remove(j.id(), startedName) // it is there only for a job that is restored
	if err = j.store.Write(j.id(), specName, j.spec.Encode(), true); err != nil {
		return err
	}
	if err := j.queue.SyncLastID(); err != nil {
		j.queue.Warn(err.Error())
	}
	return j.store.SetPending(j.id(), true)
}
