package local

import (
	"os"
	"slices"
	"time"

	"gpurun/internal/pool/record"
	"gpurun/internal/sys/proc"
)

// adoptUnnamed is for a supervisor that was killed between its first write and that of the
// task's pid. If it has started the task, that is now a child of this process, dead or alive.
func (a *attempt) adoptUnnamed(f finding) {
	alone := !a.othersMayBeInherited()
	switch heirs := a.inheritedSinceLaunch(); {
	case len(heirs) == 0:
		a.end(refusal(a.Spec.Args[0], a.taskDir(), errSupervisorDied))
		return
	case len(heirs) == 1 && alone:
		f.Task.PID, f.Task.PIDStart, f.Task.Session = heirs[0].PID, heirs[0].Start, heirs[0].Session
	}
	a.adoptTask(f, nil)
}

// inheritedSinceLaunch lists the children that could be the task, which leads a session.
func (a *attempt) inheritedSinceLaunch() []proc.Process {
	since := int64(time.Duration(a.launched) / (time.Second / proc.TicksPerSecond))
	isOther := func(p proc.Process) bool {
		isHidden := p.Start == 0
		return p.Parent != os.Getpid() || !isHidden && (p.Start < since || p.Session != p.PID || isSupervisor(p))
	}
	if heirs := slices.DeleteFunc(proc.Children(os.Getpid()), isOther); len(heirs) > 0 {
		return heirs
	}
	return slices.DeleteFunc(proc.All(), isOther) // the kernel's list of children can skip one while others go
}

// othersMayBeInherited reports whether another run of the sweep may have left a process to this one.
func (a *attempt) othersMayBeInherited() bool {
	for run, slot := range a.record.Runs() {
		unfinished := slot.Task.Stage == record.Running || slot.Task.Stage == record.Exited
		if run != a.home.run && (unfinished || slot.Task.Unseen) {
			return true
		}
	}
	return false
}

// isSupervisor goes by the process's own name, which it keeps when it is dead, or else by its arguments.
func isSupervisor(p proc.Process) bool {
	return p.Name == supervisorName || slices.Index(proc.Args(p.PID), supervisorName) == 0
}
