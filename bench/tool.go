package main

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/data/state"
	"gpurun/internal/sys/proc"
)

// marker is the variable that tells one tool's processes from another's.
const marker = "BENCH_TOOL"

// A tool is one private instance of gpurun or of a rival.
type tool struct {
	box       *sandbox
	dir       string
	cwd       string // if it is not dir
	program   string
	flags     []string // that make it run a command and wait for it
	env       []string
	null, log *os.File
	jobs      func() (int, error) // waiting or running; nil if it cannot say
	used      unix.Rusage         // by the process that finished last
}

// A pool is how gpurun learns of its GPUs.
type pool int

const (
	declared   pool = iota // by --init
	fastDriver             // from the fake driver
	slowDriver             // the same, with a slow Init
)

const slowInit = 100 * time.Millisecond

func (b *bench) newTool(program string) (t *tool, err error) {
	t = &tool{box: b.sandbox}
	t.program, err = exec.LookPath(program)
	if err != nil {
		return nil, err
	}
	t.dir, err = b.newDir()
	if err != nil {
		return nil, err
	}
	t.env = []string{"PATH=" + os.Getenv("PATH"), "TERM=xterm", "HOME=" + t.dir, "TMPDIR=" + t.dir, marker + "=" + t.dir}
	t.null, err = b.open(os.DevNull, os.O_RDWR)
	if err != nil {
		return nil, err
	}
	t.log, err = b.open(t.path("output"), os.O_WRONLY|os.O_CREATE|os.O_APPEND)
	return t, err
}

func (b *bench) newGpurun(kind pool, gpus int) (*tool, error) {
	t, err := b.newTool(b.gpurun)
	if err != nil {
		return nil, err
	}
	t.env = append(t.env, "GPURUN_DIR="+t.path("pool"))
	t.jobs = func() (int, error) {
		s, err := t.state()
		if err != nil {
			return 0, err
		}
		return len(s.Jobs), nil
	}
	if kind == declared {
		return t, t.call("--init", strconv.Itoa(gpus))
	}
	if err := b.buildDriver(); err != nil {
		return nil, err
	}
	t.env = append(t.env, "LD_LIBRARY_PATH="+b.driver, "FAKE_GPUS="+t.path("gpus"))
	scenario := fmt.Appendf(nil, "cards %d\n", gpus)
	for first := 0; first+1 < gpus; first += 2 {
		scenario = fmt.Appendf(scenario, "link %d,%d nvlink\n", first, first+1)
	}
	if kind == slowDriver {
		scenario = fmt.Appendf(scenario, "init-delay %d\n", slowInit.Milliseconds())
	}
	if err := os.WriteFile(t.path("gpus"), scenario, 0o600); err != nil {
		return nil, err
	}
	return t, t.call("/bin/true")
}

// state is read from the file, because --status would disturb what is measured.
func (t *tool) state() (*state.State, error) {
	data, err := os.ReadFile(t.path("pool/state.json"))
	if err != nil {
		return nil, err
	}
	return state.Decode(data)
}

func (b *bench) newFlock() (*tool, error) {
	t, err := b.newTool("flock")
	if err == nil {
		t.flags = []string{t.path("lock")}
	}
	return t, err
}

func (b *bench) newSpooler(slots int) (*tool, error) {
	t, err := b.newTool("tsp")
	if err != nil {
		return nil, err
	}
	t.flags = []string{"-f", "-n"}
	t.env = append(t.env, "TS_SOCKET="+t.path("socket"))
	t.jobs = func() (int, error) {
		list, err := t.output("-l")
		return bytes.Count(list, []byte(" queued ")) + bytes.Count(list, []byte(" running ")), err
	}
	return t, t.call("-S", strconv.Itoa(slots)) // starts the server, which is never timed
}

// newRivals sets up the tools with one slot each, in the order of the table's columns.
func (b *bench) newRivals(kind pool) ([]*tool, error) {
	gpurun, err := b.newGpurun(kind, 1)
	if err != nil {
		return nil, err
	}
	flock, err := b.newFlock()
	if err != nil {
		return nil, err
	}
	spooler, err := b.newSpooler(1)
	return []*tool{gpurun, flock, spooler}, err
}

func (t *tool) path(name string) string { return filepath.Join(t.dir, name) }

func (t *tool) name() string { return filepath.Base(t.program) }

// wrap gives the arguments that run a command under the tool.
func (t *tool) wrap(command ...string) []string { return slices.Concat(t.flags, command) }

// start starts the tool in a new session, which has no terminal.
func (t *tool) start(args ...string) (pid int, err error) {
	return t.spawn(args, [3]*os.File{t.null, t.log, t.log}, false)
}

// spawn bypasses os/exec, whose own work would flatter the slower tool's ratio.
func (t *tool) spawn(args []string, stdio [3]*os.File, terminal bool) (pid int, err error) {
	err = t.box.unlessClosing(func() error {
		pid, err = syscall.ForkExec(t.program, append([]string{t.program}, args...), &syscall.ProcAttr{
			Dir: cmp.Or(t.cwd, t.dir), Env: t.env, Files: []uintptr{stdio[0].Fd(), stdio[1].Fd(), stdio[2].Fd()},
			Sys: &syscall.SysProcAttr{Setsid: true, Setctty: terminal},
		})
		return err
	})
	return pid, err
}

// finish waits for one of the tool's processes to succeed.
func (t *tool) finish(pid int) error {
	watchdog := time.AfterFunc(patience, func() { _ = proc.Child(pid).Signal(unix.SIGKILL) })
	defer watchdog.Stop()
	var status unix.WaitStatus
	if _, err := unix.Wait4(pid, &status, 0, &t.used); err != nil {
		return t.failure(err)
	}
	return t.check(status)
}

func (t *tool) check(status unix.WaitStatus) error {
	switch {
	case status.Signaled():
		return t.failure(fmt.Errorf("it was ended by %s", unix.SignalName(status.Signal())))
	case status.ExitStatus() != 0:
		return t.failure(fmt.Errorf("it exited with %d", status.ExitStatus()))
	}
	return nil
}

// failure adds the tool's name and last words to an error.
func (t *tool) failure(err error) error {
	said, _ := os.ReadFile(t.log.Name())
	lines := strings.Split(strings.TrimSpace(string(said)), "\n")
	return fmt.Errorf("%s: %w; its last lines were %q", t.name(), err, lines[max(len(lines)-3, 0):])
}

func (t *tool) call(args ...string) error {
	pid, err := t.start(args...)
	if err != nil {
		return err
	}
	return t.finish(pid)
}

func (t *tool) timed(args ...string) (time.Duration, error) {
	began := time.Now()
	err := t.call(args...)
	return time.Since(began), err
}

func (t *tool) cpu(args ...string) (time.Duration, error) {
	err := t.call(args...)
	return t.cpuUsed(), err
}

func (t *tool) cpuUsed() time.Duration {
	return time.Duration(t.used.Utime.Nano() + t.used.Stime.Nano())
}

func (t *tool) output(args ...string) ([]byte, error) {
	file, err := os.Create(t.path("reply"))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	pid, err := t.spawn(args, [3]*os.File{t.null, file, t.log}, false)
	if err != nil {
		return nil, err
	}
	if err := t.finish(pid); err != nil {
		return nil, err
	}
	return os.ReadFile(file.Name())
}

// awaitJobs waits until the tool has exactly this many, waiting or running.
func (t *tool) awaitJobs(want int) error {
	if t.jobs == nil {
		return nil
	}
	err := await(fmt.Sprintf("%d jobs", want), func() (bool, error) {
		n, err := t.jobs()
		return n == want, err
	})
	if err != nil {
		return t.failure(err)
	}
	return nil
}
