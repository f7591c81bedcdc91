package proc

import (
	"errors"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// What must be refused is tried with signal 0, which does nothing if the guard is broken.
func TestSignalRefusesAllButTheProcessThatWasMeant(t *testing.T) {
	child, _ := sleeper(t, 0)
	ended, reap := sleeper(t, 0)
	check(t, ended.Signal(unix.SIGKILL))
	reap()
	self, err := Read(os.Getpid())
	check(t, err)
	with := func(p Process, change func(*Process)) Process {
		change(&p)
		return p
	}
	for name, test := range map[string]struct {
		p            Process
		alone, group error
	}{
		"as it was read":    {child, nil, nil},
		"a failed lookup":   {Process{}, ErrNoTarget, ErrNoTarget},
		"everybody":         {Process{PID: -1, Group: -1}, ErrNoTarget, ErrNoTarget},
		"a negative pid":    {with(child, func(p *Process) { p.PID = -p.PID }), ErrNoTarget, ErrNoTarget},
		"init":              {Process{PID: 1, Group: 1}, ErrNoTarget, ErrNoTarget},
		"group 0":           {with(child, func(p *Process) { p.Group = 0 }), nil, ErrNoTarget},
		"group 1":           {with(child, func(p *Process) { p.Group = 1 }), nil, ErrNoTarget},
		"a former group":    {with(child, func(p *Process) { p.Group = self.PID }), nil, unix.ESRCH},
		"a reused pid":      {with(child, func(p *Process) { p.Start-- }), unix.ESRCH, unix.ESRCH},
		"reaped":            {ended, unix.ESRCH, unix.ESRCH},
		"a bare pid":        {Process{PID: child.PID, Group: child.Group}, unix.ESRCH, unix.ESRCH},
		"our hidden child":  {hidden(child.PID, self.PID), nil, nil},
		"no child of ours":  {with(Child(self.PID), func(p *Process) { p.Group = child.Group }), unix.ESRCH, unix.ESRCH},
		"another's, hidden": {Process{PID: self.PID, Parent: self.Parent}, nil, ErrNoTarget},
		"not that parent's": {hidden(child.PID, self.Parent), unix.ESRCH, unix.ESRCH},
	} {
		if err := test.p.Signal(0); !errors.Is(err, test.alone) {
			t.Errorf("%s: Signal gave %v, want %v", name, err, test.alone)
		}
		if err := test.p.SignalGroup(0); !errors.Is(err, test.group) {
			t.Errorf("%s: SignalGroup gave %v, want %v", name, err, test.group)
		}
	}
}

func TestGroupIsReachedWithoutItsLeader(t *testing.T) {
	leader, reapLeader := sleeper(t, 0)
	_, reapFirst := sleeper(t, leader.PID)
	_, reapSecond := sleeper(t, leader.PID)
	check(t, leader.Signal(unix.SIGKILL))
	reapLeader()
	member, found := Member(leader.PID)
	if !found || Exists(leader.PID) || !GroupExists(leader.PID) {
		t.Fatalf("found %t, leader exists %t, group exists %t", found, Exists(leader.PID), GroupExists(leader.PID))
	}
	check(t, member.SignalGroup(unix.SIGTERM))
	if first, second := reapFirst(), reapSecond(); first != unix.SIGTERM || second != unix.SIGTERM {
		t.Errorf("the members ended by %v and %v", first, second)
	}
	if GroupExists(leader.PID) {
		t.Error("the empty group exists")
	}
}

// sleeper starts a child in the group, or for 0 in one of its own. reap says what ended it.
func sleeper(t *testing.T, group int) (p Process, reap func() unix.Signal) {
	cmd := exec.Command("sleep", "60")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: group}
	check(t, cmd.Start())
	p = Child(cmd.Process.Pid)
	t.Cleanup(func() { _, _ = p.Signal(unix.SIGKILL), cmd.Wait() })
	return p, func() unix.Signal {
		_ = cmd.Wait() // the status says more
		ended := cmd.ProcessState.Sys().(syscall.WaitStatus)
		return ended.Signal()
	}
}
