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

	"gpurun/internal/data/state"
	"gpurun/internal/job"
	"gpurun/internal/pool/queue"
	"gpurun/internal/pool/record"
	"gpurun/internal/sys/proc"
	"gpurun/internal/sys/sandbox"
	"gpurun/internal/sys/wire"
	"gpurun/internal/task/container"
	"gpurun/internal/task/terminal"
	"gpurun/internal/user/private"
)

// keeperName is this program, started again to keep a job that has no caller. It
// reads a commission on its standard input, and answers on its standard output.
const keeperName = "gpurun-keeper"

// How a keeper's answers begin. Any other line is a notice.
const (
	keptReply    = "kept "
	refusedReply = "refused "
)

// A commission is a new job, or one to adopt.
type commission struct {
	Spec wire.Raw

	Adopt  state.Key
	Intent intent
	Reason string // for cancelling it
	ByRoot bool

	unknown wire.Unknown
}

func (c *commission) Fields(codec *wire.Codec) *wire.Unknown {
	wire.Verbatim(codec, "spec", &c.Spec)
	wire.String(codec, "adopt", &c.Adopt)
	wire.Int(codec, "intent", &c.Intent)
	wire.String(codec, "reason", &c.Reason)
	wire.Bool(codec, "by_root", &c.ByRoot)
	return &c.unknown
}

// Child returns this process's work, if it is a keeper, a supervisor, or a task's shim for a container engine.
func Child() func() {
	if container.IsEngine(os.Args[0]) {
		return container.Shim
	}
	switch os.Args[0] {
	case keeperName:
		return serveKeeper
	case supervisorName:
		return serveSupervisor
	}
	return nil
}

// childEnv is for a process that is no part of the job in which this one may be. Go's
// runtime takes memory for each core as it starts, unless the environment limits it.
func childEnv() job.Env {
	env := job.Env(os.Environ()).OutsideJob().With("GOMAXPROCS=2")
	if paths := queue.Locate(); paths.Custom {
		return env.With("GPURUN_DIR=" + paths.Live)
	}
	return env
}

// takeStream moves a standard stream out of the way of a child's.
func takeStream(fd int) *os.File {
	moved, _ := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 3) // a new process has room
	if null, err := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0); err == nil {
		_ = unix.Dup2(null, fd)
		unix.Close(null)
	}
	return os.NewFile(uintptr(moved), "parent")
}

// sandboxWarning is given once, however many jobs a command queues.
var sandboxWarning sync.Once

// checkSandbox refuses to detach a job that would be killed as soon as this command ends.
func checkSandbox(needsGPU bool, tell func(notice string)) error {
	warning, err := sandbox.CheckDetach(needsGPU)
	if warning != "" {
		sandboxWarning.Do(func() { tell("warning: " + warning) })
	}
	return err
}

// startKeeper returns once the keeper has the job safely. It runs as this user unless another is given.
func startKeeper(order commission, as *syscall.Credential, tell func(notice string)) (id int64, words string, err error) {
	cmd := &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{keeperName}, Env: childEnv(),
		SysProcAttr: &syscall.SysProcAttr{Setsid: true, Credential: as},
	}
	if as != nil {
		cmd.Dir, cmd.Env = "/", job.Env(cmd.Env).Only("GPURUN_DIR", "SLURM_JOB_ID", "SLURMD_NODENAME", "PATH")
	}
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	err = cmp.Or(inErr, outErr)
	if err == nil {
		err = cmd.Start()
	}
	if errors.Is(err, unix.EAGAIN) {
		err = errors.New(proc.Limit)
	}
	if err != nil {
		return 0, "", fmt.Errorf("cannot start a keeper: %w", err)
	}
	defer cmd.Process.Release() //nolint:errcheck // it is not ours to wait for
	defer out.Close()
	_, _ = in.Write(wire.Marshal(nil, &order)) // a failure shows as no answer
	in.Close()
	return readAnswer(bufio.NewReader(out), tell)
}

func readAnswer(answers *bufio.Reader, tell func(notice string)) (id int64, words string, err error) {
	for {
		line, err := answers.ReadString('\n')
		if err != nil {
			return 0, "", errors.New("the job's keeper died before it had queued the job")
		}
		line = strings.TrimSuffix(line, "\n")
		if rest, kept := strings.CutPrefix(line, keptReply); kept {
			number, words, _ := strings.Cut(rest, " ")
			id, err := strconv.ParseInt(number, 10, 64)
			return id, words, err
		}
		switch reason, refused := strings.CutPrefix(line, refusedReply); {
		case refused && reason == record.ErrKept.Error():
			return 0, "", record.ErrKept
		case refused:
			return 0, "", errors.New(reason)
		}
		tell(strings.TrimPrefix(line, job.Prefix))
	}
}

// words are a process's own lines. They go where it last said.
type words struct{ to atomic.Pointer[io.Writer] }

func (w *words) direct(to io.Writer) { w.to.Store(&to) }

func (w *words) Write(line []byte) (int, error) { return (*w.to.Load()).Write(line) }

// A child is a keeper's process, as it deals with the gpurun that has started it.
type child struct {
	answers  *os.File
	answered bool
	said     words
	console  *terminal.Console
}

func serveKeeper() {
	proc.CloseInherited()
	proc.SetName(keeperName)
	os.Unsetenv("GOMAXPROCS") // it was not meant for the programs that a keeper runs
	in, c := takeStream(0), &child{answers: takeStream(1)}
	data, _ := io.ReadAll(in) // what is cut short does not decode
	in.Close()
	c.said.direct(c.answers)
	err := c.serve(data)
	if !c.answered {
		reason := cmp.Or(err, errors.New("the job was not queued")).Error()
		fmt.Fprintf(c.answers, "%s%s\n", refusedReply, strings.ReplaceAll(reason, "\n", " "))
	}
}

func (c *child) serve(data []byte) error {
	var order commission
	if err := wire.Unmarshal(string(data), &order); err != nil {
		return err
	}
	c.console, _ = terminal.OpenConsole(terminal.Options{Prefix: job.Prefix, Words: &c.said}) // with Words it cannot fail
	if order.Adopt != "" {
		return c.adopt(order)
	}
	spec, err := job.DecodeSpec([]byte(order.Spec))
	if err != nil {
		return err
	}
	k, err := newJobKeeper(spec, c.console)
	if err != nil {
		return err
	}
	return c.keep(k, "")
}

func (c *child) answer(id int64, words string) {
	fmt.Fprintf(c.answers, "%s%d %s\n", keptReply, id, words)
	c.answers.Close()
	c.answered = true
}

// keep is a detached job's life from its joining the queue. An error means that it has not.
func (c *child) keep(k *keeper, words string) error {
	unix.Umask(k.Spec.Umask)
	k.joined = func(entry *state.Job) error {
		if err := k.storeDurably(entry); err != nil {
			return err
		}
		c.said.direct(k.log)
		c.answer(k.home.id, words)
		return nil
	}
	k.Run(k.submit)
	return k.refusal
}

// storeDurably does not wait for the home for ever, since the job may hold GPUs already.
func (k *keeper) storeDurably(entry *state.Job) error {
	const timeout = 30 * time.Second
	h, log, copyTo, spec := k.home, new(taskLog), k.Spec.LogFile(k.Key), k.storedSpec()
	if k.sweep != nil {
		copyTo = "" // each run makes its own
	}
	var root string
	err := h.stored.run(timeout, func() (err error) {
		root, err = h.Root()
		return cmp.Or(err, log.open(h, copyTo))
	})
	if err != nil {
		return homeError(err)
	}
	_ = unix.Dup2(int(log.file.Fd()), 2) // so that a crash leaves a trace
	stored := h.stored.start(func() error {
		if err := h.Write(h.id, private.SpecName, spec, true); err != nil {
			return err
		}
		return h.SetUnfinished(h.id, true)
	})
	isNew := k.record == nil
	if isNew {
		err = k.createDurably(entry, root)
	}
	if err := k.queue.SyncLastID(); err != nil {
		k.queue.Warn(err.Error())
	}
	err = cmp.Or(err, homeError(stored(timeout)))
	if err != nil && isNew {
		h.stored.try(homeTimeout, func() error { return h.SetUnfinished(h.id, false) })
		k.removeRecord()
	}
	if err == nil {
		k.log = log
	}
	return err
}

func (k *keeper) createDurably(entry *state.Job, root string) error {
	var err error
	k.record, err = createRecord(k.queue, k.draft(entry, root))
	if err == nil {
		err = syncNewRecord(k.queue, k.record)
	}
	if err != nil {
		return fmt.Errorf("cannot make the job's record (%w); free some space there, or run it without -d", err)
	}
	return nil
}

func homeError(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cannot store the job (%w); set XDG_STATE_HOME to a directory with room, or run it without -d", err)
}
