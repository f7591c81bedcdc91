package mps

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/sys/proc"
)

// GuardianName is a guardian's argv[0]. A guardian starts as a child of the
// process that called Start, in a session of its own that its daemon shares.
// They are no part of any job, and must be spared when one ends.
const GuardianName = "gpurun-mps"

// IsGuardian reports whether this process was started to be a guardian.
func IsGuardian() bool { return len(os.Args) == 2 && os.Args[0] == GuardianName }

// ServeGuardian looks after one daemon until it has gone, and returns the exit
// status.
func ServeGuardian() int {
	proc.CloseInherited() // our starter's pipes and leases
	g := guardian{home: home(os.Args[1])}
	err := g.serve()
	if errors.Is(err, fs.ErrNotExist) {
		// Something is left to kill only if the directory was removed by hand.
		err = kill(g.daemon.processes())
	}
	if g.reaped != nil {
		select {
		case <-g.reaped:
		case <-time.After(killLimit):
		}
	}
	if err != nil {
		return 1
	}
	return 0
}

type guardian struct {
	home   home
	daemon daemon
	reaped chan struct{} // nil unless the daemon is our child
}

func (g *guardian) serve() error {
	gate, err := g.enter()
	if err != nil {
		return err
	}
	// A flock on the directory keeps systemd's cleaner away.
	if dir, err := os.Open(string(g.home)); err == nil {
		defer dir.Close()
		_ = unix.Flock(int(dir.Fd()), unix.LOCK_SH|unix.LOCK_NB)
	}
	jobs, err := os.OpenFile(g.home.path("jobs"), os.O_RDWR|os.O_CREATE, 0o600)
	g.daemon, _ = g.home.readDaemon()
	if d := g.daemon; err == nil && d.Program != "" && d.PID == 0 && d.Failure == "" && othersHold(jobs) {
		g.startDaemon(d)
	}
	release(gate)
	for err == nil {
		err = unix.FcntlFlock(jobs.Fd(), unix.F_OFD_SETLKW, &unix.Flock_t{Type: unix.F_WRLCK})
		if err != nil && !errors.Is(err, unix.EINTR) {
			break
		}
		// That was only a wake-up call: a job may join before we have the gate.
		unlock(jobs)
		if gate, err = g.enter(); err != nil {
			break
		}
		var clients []client
		if !othersHold(jobs) {
			clients, err = g.home.retire(true)
		}
		release(gate)
		for len(clients) > 0 {
			time.Sleep(250 * time.Millisecond)
			clients = slices.DeleteFunc(clients, client.gone)
		}
	}
	return err
}

// enter waits for as long as it takes. It fails with fs.ErrNotExist once our
// daemon's directory has gone, even if another has been made in its place.
func (g *guardian) enter() (*os.File, error) {
	for g.home.holds(os.Stdin, "guardian") {
		gate, err := g.home.enter(false, time.Now().Add(gateLimit))
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, errTaken) {
			break
		}
		if err != nil {
			time.Sleep(time.Second)
			continue
		}
		if g.home.holds(os.Stdin, "guardian") {
			return gate, nil
		}
		release(gate)
	}
	return nil, fs.ErrNotExist
}

// startDaemon gives it no parent-death signal, since the death of a guardian
// must not cost the jobs their work.
func (g *guardian) startDaemon(d daemon) {
	cmd := exec.Command(d.Program, "-f")
	cmd.Env = slices.Concat(os.Environ(), g.home.env(), []string{"CUDA_VISIBLE_DEVICES=" + d.Devices, "CUDA_DEVICE_ORDER=PCI_BUS_ID", "PATH=" + searchPath()})
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	output, err := os.OpenFile(g.home.path("log/output.log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err == nil {
		defer output.Close()
		cmd.Stdout, cmd.Stderr = output, output
		err = cmd.Start()
	}
	if err != nil {
		d.Failure = err.Error()
		_ = g.home.writeDaemon(d)
		return
	}
	p, _ := proc.Read(cmd.Process.Pid)
	d.PID, d.Session, d.Started, d.Boot = cmd.Process.Pid, os.Getpid(), p.Start, proc.BootID()
	if g.home.writeDaemon(d) != nil {
		_ = cmd.Process.Kill() // nobody else could find it
	}
	g.daemon, g.reaped = d, make(chan struct{})
	go func() {
		_ = cmd.Wait()
		close(g.reaped)
		if gate, err := g.enter(); err == nil {
			d.Failure = programName + " -f ended with " + cmd.ProcessState.String()
			_ = g.home.writeDaemon(d)
			release(gate)
		}
	}()
}

// watchGuardian opens the FIFO for awaitEnd.
func (h home) watchGuardian() (*os.File, error) {
	return os.OpenFile(h.path("guardian"), os.O_RDONLY|unix.O_NONBLOCK, 0)
}

// awaitEnd returns true once no guardian holds the FIFO, and false if the wait
// was called off.
func awaitEnd(fifo *os.File) bool {
	_, err := fifo.Read(make([]byte, 1))
	return errors.Is(err, io.EOF)
}

// ensureGuardian starts one if there is none. The caller holds the gate.
func (h home) ensureGuardian() error {
	probe, err := unix.Open(h.path("guardian"), unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	_, err = unix.Read(probe, make([]byte, 1))
	unix.Close(probe)
	if errors.Is(err, unix.EAGAIN) {
		return nil
	}
	// As its stdin, the FIFO is held from the guardian's first instant.
	fifo, err := os.OpenFile(h.path("guardian"), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer fifo.Close()
	cmd := &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{GuardianName, string(h)}, Env: jobFreeEnv(), Dir: "/",
		Stdin: fifo, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	go func() { _ = cmd.Wait() }() // no matter if a subreaper's loop gets there first
	return nil
}

// guardOrphans finds daemons that lost their jobs and their guardian together.
func guardOrphans(prefix string) {
	paths, _ := filepath.Glob(prefix + "*")
	for _, path := range paths {
		h := home(path)
		if gate, err := h.enter(false, time.Now()); err == nil {
			if errors.Is(h.ensureGuardian(), unix.ENOENT) && !h.hasJobs() {
				_ = h.remove() // half made, or half removed
			}
			release(gate)
		}
	}
}
