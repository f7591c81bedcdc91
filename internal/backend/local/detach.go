package local

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/job"
	"gpurun/internal/pool/queue"
	"gpurun/internal/sys/proc"
	"gpurun/internal/sys/sandbox"
	"gpurun/internal/task/supervise"
	"gpurun/internal/user/private"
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
	case copierName:
		return serveCopier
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
	if errors.Is(err, unix.EAGAIN) {
		err = errors.New(proc.Limit)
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

// sandboxWarning is given once, however many jobs a command queues.
var sandboxWarning sync.Once

// detach hands the job to a keeper of its own, and returns once it is safely queued.
func detach(spec *job.Spec, tell func(notice string)) (id int64, err error) {
	warning, err := sandbox.CheckDetach(spec.Num != 0)
	if err != nil {
		return 0, err
	}
	if warning != "" {
		sandboxWarning.Do(func() { tell("warning: " + warning) })
	}
	env := job.Env(os.Environ()).OutsideJob()
	if paths := queue.Locate(); paths.Custom {
		env = env.With("GPURUN_DIR=" + paths.Live)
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
		tell(strings.TrimPrefix(line, job.Prefix))
	}
}

// words are a child keeper's own lines. They go where it last said.
type words struct{ to atomic.Pointer[io.Writer] }

func (w *words) direct(to io.Writer) { w.to.Store(&to) }

func (w *words) Write(line []byte) (int, error) { return (*w.to.Load()).Write(line) }

func serveDetached() {
	proc.CloseInherited()
	orders, answers := becomeChild(detachedName)
	queued, err := keepDetached(orders, answers)
	if !queued {
		fmt.Fprintf(answers, "%s%s\n", refusedReply, strings.ReplaceAll(cmp.Or(err, errors.New("the job was not queued")).Error(), "\n", " "))
	}
}

func keepDetached(orders io.Reader, answers *os.File) (queued bool, err error) {
	data, _ := io.ReadAll(orders) // what is cut short does not decode
	spec, err := job.DecodeSpec(data)
	if err != nil {
		return false, err
	}
	unix.Umask(spec.Umask)
	said := new(words)
	said.direct(answers)
	console, err := supervise.OpenConsole(supervise.Options{Prefix: job.Prefix, Quiet: spec.Quiet, Words: said})
	if err != nil {
		return false, err
	}
	_, err = keep(spec, console, func(k *keeper) {
		k.joined = func() error {
			if err := k.storeDurably(); err != nil {
				return fmt.Errorf("cannot store the job (%w); set XDG_STATE_HOME to a directory with room, or run it without -d", err)
			}
			said.direct(k.log)
			fmt.Fprintf(answers, "%s%d\n", queuedReply, k.home.id)
			queued = true
			answers.Close()
			return nil
		}
	})
	return queued, err
}

func (k *keeper) storeDurably() error {
	h, log, copyTo, spec := k.home, new(taskLog), k.Spec.LogFile(k.Key), k.Spec.Encode()
	if k.sweep != nil {
		copyTo = "" // each run makes its own
	}
	var err error
	// It may hold GPUs already, so not even this waits for ever.
	if !h.records.await(h.records.do(func() {
		if err = log.open(h, copyTo); err == nil {
			err = h.Write(h.id, private.SpecName, spec, true)
		}
		if err == nil {
			h.markUnstarted() // as a job that is restored may be
			// By this --restore knows that the keeper lives, and a crash leaves a trace.
			err = errors.Join(unix.Dup2(int(log.file.Fd()), 2), h.SetPending(h.id, true))
		}
	}), 30*time.Second) {
		k.witness(endedName)
		return errors.New("your home directory does not answer")
	}
	if err := k.queue.SyncLastID(); err != nil {
		k.queue.Warn(err.Error())
	}
	if err == nil {
		k.log = log
	}
	return err
}
