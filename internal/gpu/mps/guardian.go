package mps

import (
	"errors"
	"os"
	"os/exec"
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
	h := home(os.Args[1])
	jobs, err := os.OpenFile("/proc/self/fd/0/jobs", os.O_RDWR, 0) // the name may be another daemon's by now
	if err != nil {
		return 1
	}
	var d daemon
	if await(jobs, unix.F_RDLCK) == nil && h.holds(jobs) {
		d, _ = h.readDaemon()
		if d.Program != "" && d.PID == 0 && d.Failure == "" && lock(jobs, unix.F_WRLCK) != nil {
			h.startDaemon(&d)
		}
	}
	for lock(jobs, unix.F_UNLCK) == nil && await(jobs, unix.F_WRLCK) == nil && h.holds(jobs) {
		clients, err := h.retire(true)
		if err != nil {
			return 1
		}
		for _ = lock(jobs, unix.F_UNLCK); len(clients) > 0; clients = slices.DeleteFunc(clients, client.gone) {
			time.Sleep(250 * time.Millisecond)
		}
	}
	// Something is left to kill only if the directory was removed by hand.
	if !h.holds(jobs) && kill(d.processes()) != nil {
		return 1
	}
	return 0
}

func await(jobs *os.File, kind int16) error {
	for {
		if err := unix.FcntlFlock(jobs.Fd(), unix.F_OFD_SETLKW, &unix.Flock_t{Type: kind}); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

// startDaemon gives it no parent-death signal, since the death of a guardian
// must not cost the jobs their work.
func (h home) startDaemon(d *daemon) {
	cmd := exec.Command(d.Program, "-f")
	cmd.Env = slices.Concat(os.Environ(), h.env(), []string{
		"CUDA_VISIBLE_DEVICES=" + d.Devices, "CUDA_DEVICE_ORDER=PCI_BUS_ID", "PATH=" + searchPath(),
	})
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	output, err := os.Create(h.path("log/output.log"))
	if err == nil {
		defer output.Close()
		cmd.Stdout, cmd.Stderr = output, output
		err = cmd.Start()
	}
	if err != nil {
		d.Failure = err.Error()
		_ = h.writeDaemon(*d)
		return
	}
	p := proc.Child(cmd.Process.Pid)
	d.PID, d.Session, d.Started, d.Boot = cmd.Process.Pid, os.Getpid(), p.Start, proc.BootID()
	if h.writeDaemon(*d) != nil {
		_ = p.Signal(syscall.SIGKILL) // nobody else could find it
	}
	go func() { _ = cmd.Wait() }()
}

// guard starts a guardian if there is none. Its stdin is the directory, whose
// flock shows that it lives and keeps systemd's cleaner away.
func (h home) guard() error {
	if !h.ours() {
		return errTaken
	}
	dir, err := os.Open(string(h))
	if err != nil {
		return err
	}
	defer dir.Close()
	if unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil {
		cmd := &exec.Cmd{
			Path: "/proc/self/exe", Args: []string{GuardianName, string(h)}, Env: jobFreeEnv(), Dir: "/",
			Stdin: dir, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
		}
		err = cmd.Start()
		if err == nil {
			go func() { _ = cmd.Wait() }() // no matter if a subreaper's loop gets there first
		}
	}
	return err
}
