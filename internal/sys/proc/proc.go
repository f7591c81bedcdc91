// Package proc reads what Linux tells about processes, and signals them.
package proc

import (
	"bytes"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// Process is one reading of /proc/PID/stat.
type Process struct {
	PID, Parent, Group, Session int
	Name                        string
	Start                       int64 // clock ticks after boot; tells a reused pid from the original
	state                       byte
	exiting                     bool
	threads                     int
	ticks                       int // of CPU time
}

// TicksPerSecond is the unit of Process.Start on every Linux that we run on.
const TicksPerSecond = 100

// Read describes one process.
func Read(pid int) (Process, error) {
	data, err := File(pid, "stat")
	if err != nil {
		return Process{}, err
	}
	// The name may itself hold spaces and brackets.
	open, end := bytes.IndexByte(data, '('), bytes.LastIndexByte(data, ')')
	fields := strings.Fields(string(data[end+1:]))
	if open < 0 || end < open || len(fields) < 20 {
		return Process{}, unix.ESRCH
	}
	number := func(i int) int {
		n, _ := strconv.Atoi(fields[i])
		return n
	}
	const pfExiting = 4
	return Process{
		PID: pid, Parent: number(1), Group: number(2), Session: number(3),
		Name: string(data[open+1 : end]), Start: int64(number(19)),
		state: fields[0][0], exiting: number(6)&pfExiting != 0, threads: number(17),
		ticks: number(11) + number(12) + number(13) + number(14),
	}, nil
}

// Is reports whether two readings are of the same process.
func (p Process) Is(other Process) bool { return p.PID == other.PID && p.Start == other.Start }

// Dead reports whether all that is left of the process is its exit status. A
// zombie leader with other threads still runs.
func (p Process) Dead() bool { return p.threads <= 1 && (p.state == 'Z' || p.state == 'X') }

// Dying reports whether the process is dead or on its way out.
func (p Process) Dying() bool { return p.Dead() || p.exiting && p.threads <= 1 }

// Stopped reports whether a signal has stopped the process.
func (p Process) Stopped() bool { return p.state == 'T' }

// Runnable reports whether the process is running, or waiting for a core.
func (p Process) Runnable() bool { return p.state == 'R' }

// Busy reports whether the process wants a core, or waits for a disk.
func (p Process) Busy() bool { return p.state == 'R' || p.state == 'D' }

// CPU is the time that the process and its ended children have taken.
func (p Process) CPU() time.Duration { return time.Duration(p.ticks) * time.Second / TicksPerSecond }

// Age is how long ago the process started.
func (p Process) Age() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // in Linux since 2.6.39
	return time.Duration(now.Nano()) - time.Duration(p.Start)*time.Second/TicksPerSecond
}

// Alive reports whether the process with this pid and start time still runs.
// One that hidepid hides counts as alive.
func Alive(pid int, start int64) bool {
	if pid <= 0 {
		return false
	}
	p, err := Read(pid)
	if err != nil {
		return foreign(pid)
	}
	return p.Start == start && !p.Dying()
}

// File reads /proc/PID/name.
func File(pid int, name string) ([]byte, error) {
	return slurp("/proc/" + strconv.Itoa(pid) + "/" + name)
}

// slurp spares each small read the poller and the finalizer of an os.File.
func slurp(path string) ([]byte, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	data := make([]byte, 0, 512)
	for {
		n, err := unix.Read(fd, data[len(data):cap(data)])
		if n <= 0 {
			return data, err
		}
		data = data[:len(data)+n]
		if len(data) == cap(data) {
			data = append(data, 0)[:len(data)]
		}
	}
}

// Args is the process's command line, or nil if it cannot be read.
func Args(pid int) []string {
	data, err := File(pid, "cmdline")
	if err != nil || len(data) == 0 {
		return nil
	}
	return strings.Split(strings.TrimRight(string(data), "\x00"), "\x00")
}

// Getenv is a variable as the process was started with it, or "".
func Getenv(pid int, name string) string {
	data, _ := File(pid, "environ")
	for entry := range bytes.SplitSeq(data, []byte{0}) {
		if value, ok := bytes.CutPrefix(entry, []byte(name+"=")); ok {
			return string(value)
		}
	}
	return ""
}

func statusField(pid int, name string) string {
	data, _ := File(pid, "status")
	return fieldOf(data, name)
}

func fieldOf(status []byte, name string) string {
	_, rest, _ := strings.Cut(string(status), "\n"+name+":\t")
	line, _, _ := strings.Cut(rest, "\n")
	first, _, _ := strings.Cut(line, "\t")
	return first
}

// Owner is the process's real uid.
func Owner(pid int) (uid int, known bool) {
	uid, err := strconv.Atoi(statusField(pid, "Uid"))
	return uid, err == nil
}

// Signals tells what a process does with each signal.
type Signals struct{ caught, ignored, blocked, pending uint64 }

// SignalsOf reads them. Of a process that is gone, none is caught or ignored.
func SignalsOf(pid int) Signals {
	data, _ := File(pid, "status")
	mask := func(name string) uint64 {
		bits, _ := strconv.ParseUint(fieldOf(data, name), 16, 64)
		return bits
	}
	return Signals{mask("SigCgt"), mask("SigIgn"), mask("SigBlk"), mask("ShdPnd")}
}

// Catches reports whether the process has a handler for the signal.
func (s Signals) Catches(sig unix.Signal) bool { return s.caught>>(sig-1)&1 != 0 }

// Ignores reports whether the process has asked never to hear of it.
func (s Signals) Ignores(sig unix.Signal) bool { return s.ignored>>(sig-1)&1 != 0 }

// Killed reports whether the process has been sent SIGKILL.
func (s Signals) Killed() bool { return s.pending&(1<<(unix.SIGKILL-1)) != 0 }

// Catches is for asking about one signal.
func Catches(pid int, sig unix.Signal) bool { return SignalsOf(pid).Catches(sig) }

// Tracer is the thread that traces a process or a thread, or 0.
func Tracer(pid int) int {
	tracer, _ := strconv.Atoi(statusField(pid, "TracerPid"))
	return tracer
}

// Namespace identifies one of this process's namespaces, such as "pid".
func Namespace(kind string) int64 {
	var info unix.Stat_t
	if unix.Stat("/proc/self/ns/"+kind, &info) != nil {
		return 0
	}
	return int64(info.Ino)
}

// PIDNamespace is the one in which this process's pids mean something.
var PIDNamespace = sync.OnceValue(func() int64 { return Namespace("pid") })

// BootID is different after every boot.
func BootID() string {
	data, _ := slurp("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(data))
}

// SetName sets the name under which ps and top show this process.
func SetName(name string) {
	_ = os.WriteFile("/proc/self/comm", []byte(name), 0) // only cosmetic
}

// Sleeping reports whether the process is waiting for something to do.
func Sleeping(pid int) bool {
	p, err := Read(pid)
	return err == nil && p.state == 'S'
}

// Runs reports whether the process runs this executable.
func Runs(pid int, executable os.FileInfo) bool {
	its, err := os.Stat("/proc/" + strconv.Itoa(pid) + "/exe")
	return err == nil && os.SameFile(its, executable)
}

// Gone reports whether the pid has certainly ended. One that is hidden has not.
func Gone(pid int) bool {
	if !Exists(pid) {
		return true
	}
	p, err := Read(pid)
	return err == nil && p.Dead()
}

// AwaitDeath returns when the process has ended. It polls on kernels before 5.3, which have no pidfd.
func AwaitDeath(p Process) {
	handle, err := unix.PidfdOpen(p.PID, 0)
	timeout := 1000 // milliseconds
	if err == nil {
		defer unix.Close(handle)
		timeout = -1
	}
	for Alive(p.PID, p.Start) {
		_, _ = unix.Poll([]unix.PollFd{{Fd: int32(handle), Events: unix.POLLIN}}, timeout) // which ignores a handle of -1
	}
}
