package proc

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// ErrNoTarget refuses a pid or group of 1 or less. To the kernel 0 is the caller's
// own group and -1 is everybody, and a lookup that has failed leaves 0.
var ErrNoTarget = errors.New("no single process or group to signal")

// Signal signals p, and fails with ESRCH if it is gone or its pid is now another's.
// That is worth as much as p is: keep it from when it was known to be the right one.
func (p Process) Signal(sig unix.Signal) error { return p.send(sig, false) }

// SignalGroup signals all of p.Group, and fails with ESRCH unless p is still a
// member. A group's number passes to another only once it is empty.
func (p Process) SignalGroup(sig unix.Signal) error { return p.send(sig, true) }

// SignalMainThread is Signal, but has the main thread take the signal if that can.
// While that thread is stopped, the kernel would pick another, and Python would not wake for it.
func (p Process) SignalMainThread(sig unix.Signal) error {
	now, err := Read(p.PID)
	blocked := SignalsOf(p.PID).blocked>>(sig-1)&1 != 0
	if err != nil || p.PID <= 1 || !now.Is(p) || now.state == 'Z' || blocked {
		return p.Signal(sig)
	}
	return unix.Tgkill(p.PID, p.PID, sig)
}

// send is the one place from which gpurun and its tests signal another process.
func (p Process) send(sig unix.Signal, toGroup bool) error {
	if p.PID <= 1 || toGroup && p.Group <= 1 {
		return fmt.Errorf("pid %d, group %d: %w", p.PID, p.Group, ErrNoTarget)
	}
	// The handle comes before the check, so that it names the process that passes.
	// Kernels before 5.3 give none.
	handle, err := unix.PidfdOpen(p.PID, 0)
	if err == nil {
		defer unix.Close(handle)
	}
	if errors.Is(err, unix.ESRCH) || !p.hasItsPID() {
		return unix.ESRCH
	}
	target := p.PID
	if toGroup {
		if group, _ := unix.Getpgid(p.PID); group != p.Group {
			return unix.ESRCH
		}
		target = -p.Group
	} else if err == nil {
		err = unix.PidfdSendSignal(handle, sig, nil, 0)
		if err == nil || errors.Is(err, unix.ESRCH) {
			return err
		}
		// A container's filter may forbid the newer call.
	}
	return unix.Kill(target, sig)
}

// hasItsPID goes by the start time. A process that hidepid hides has none to
// show, and is known by being its parent's child.
func (p Process) hasItsPID() bool {
	if now, err := Read(p.PID); err == nil && p.Start != 0 {
		return now.Start == p.Start
	}
	if p.Parent == os.Getpid() {
		// This needs neither /proc nor a free descriptor.
		return unix.Waitid(unix.P_PID, p.PID, new(unix.Siginfo), unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil) == nil
	}
	return p.Parent > 0 && slices.Contains(PIDs(Children(p.Parent)), p.PID)
}

// Child describes a child of this process. Call it before anything waits for the
// child, since only until then is the pid certain to be its own.
func Child(pid int) Process {
	if p, err := Read(pid); err == nil && p.Parent == os.Getpid() {
		return p
	}
	return hidden(pid, os.Getpid())
}

// hidden is all that can be known of a child that /proc does not show.
func hidden(pid, parent int) Process {
	group, _ := unix.Getpgid(pid)
	return Process{PID: pid, Parent: parent, Group: max(group, 0)}
}

// Member finds a process of the group, whose leader may be gone.
func Member(group int) (member Process, found bool) {
	if p, err := Read(group); err == nil && p.Group == group {
		return p, true
	}
	for _, parent := range All() {
		family := append(Children(parent.PID), parent) // the children include hidden ones
		if i := slices.IndexFunc(family, func(p Process) bool { return p.Group == group }); i >= 0 {
			return family[i], true
		}
	}
	return Process{}, false
}

// Exists reports whether any process has the pid, be it hidden, dead or another user's.
func Exists(pid int) bool { return pid > 0 && !errors.Is(unix.Kill(pid, 0), unix.ESRCH) }

// GroupExists reports whether the process group has a member.
func GroupExists(group int) bool {
	if group <= 1 {
		return group == 1 // which kill cannot name
	}
	return !errors.Is(unix.Kill(-group, 0), unix.ESRCH)
}

// foreign reports whether the pid is that of a process which we may not signal.
func foreign(pid int) bool { return pid > 0 && errors.Is(unix.Kill(pid, 0), unix.EPERM) }
