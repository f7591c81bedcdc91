package stop

import (
	"slices"

	"gpurun/internal/sys/proc"
)

// A role says when a process gets its signal.
type role int

const (
	ordinary role = iota // when the work under it is gone
	peer                 // together with its parent, as a further rank of the same training
	helper               // when all the work is gone, if it is still there
)

// A member is a process in a tree.
type member struct {
	proc.Process
	facts
	parent   *member
	children []*member

	daemon  bool // it has left both its parent and the command's group
	outcast bool // it was a helper in the last round, and has outlived what it helped
	role    role
}

// A tree has parents before their children.
type tree []*member

// link finds each member's parent. A fork server's children count as those of the program that it serves.
func (t tree) link() {
	byPID := map[int]*member{}
	for _, m := range t {
		byPID[m.PID], m.parent = m, byPID[m.Parent]
		if m.parent != nil && m.parent.forkServer && m.parent.parent != nil {
			m.parent = m.parent.parent
		}
		if m.parent != nil {
			m.parent.children = append(m.parent.children, m)
		}
	}
}

// sort gives each member of a linked tree its role.
func (t tree) sort() {
	for _, m := range t {
		m.role = t.roleOf(m)
	}
}

func (t tree) roleOf(m *member) role {
	parent := m.parent
	switch {
	case m.outcast:
		return ordinary
	case m.library, parent != nil && (parent.role == helper || parent.supervisor):
		return helper
	case m.isCopy():
		return m.roleOfCopy()
	case m.has((*member).isTrainer):
		return ordinary
	case m.daemon, m.isUnderTrainer(), t.isFilter(m, len(t)):
		return helper
	case parent != nil && parent.python && parent.saver && !m.has((*member).isSaver):
		return helper // as when a loop runs a command, or keeps an idle one
	}
	return ordinary
}

// isCopy picks a Python that runs its parent's code.
func (m *member) isCopy() bool {
	return m.python && m.parent != nil && m.parent.python && (m.multiprocessing || sameScript(m.script, m.parent.script))
}

func (m *member) roleOfCopy() role {
	parent, trains := m.parent, m.has((*member).isTrainer)
	switch {
	case m.unbegun && !trains:
		return helper
	case !m.multiprocessing && m.rank != parent.rank:
		return peer
	case !parent.isTrainer() && !parent.catchesStop:
		return ordinary // as under torch.multiprocessing.spawn, whose parent only waits
	case trains, m.catchesStop && !m.isUnderTrainer():
		return peer
	}
	return helper // a trainer's fork has its handler too, and would save stale weights
}

func (m *member) isSaver() bool { return m.saver }

// isTrainer picks a process that is on a GPU, or has a DataLoader's worker.
func (m *member) isTrainer() bool {
	return m.onGPU || slices.ContainsFunc(m.children, func(child *member) bool { return child.worker })
}

func (m *member) isUnderTrainer() bool {
	return m.parent != nil && (m.parent.isTrainer() || m.parent.isUnderTrainer())
}

// has tests the member and all that is under it, but for what libraries have started.
func (m *member) has(test func(*member) bool) bool {
	return !m.library && (test(m) || slices.ContainsFunc(m.children, func(child *member) bool { return child.has(test) }))
}

// isFilter picks what has another's last words still to pass on, as in `python train.py | tee log`.
func (t tree) isFilter(m *member, depth int) bool {
	return depth > 0 && slices.ContainsFunc(t, func(writer *member) bool {
		return writer.feeds(m) && (writer.saver || t.isFilter(writer, depth-1))
	})
}

func (m *member) feeds(reader *member) bool {
	inherited := reader.parent != nil && reader.parent.input == reader.input
	return m != reader && !inherited && isPipe(reader.input) && slices.Contains(m.outputs, reader.input)
}

// team is the member with its peers.
func (m *member) team() []*member {
	team := []*member{m}
	for _, child := range m.children {
		if child.role == peer {
			team = append(team, child.team()...)
		}
	}
	return team
}

// work lists what must be gone before the member's team has its turn.
func (m *member) work() (work []*member) {
	for _, child := range m.children {
		switch child.role {
		case peer:
			work = append(work, child.work()...)
		case ordinary:
			work = slices.Concat(work, child.team(), child.work())
		}
	}
	return work
}

// isWrapper picks a process that is there to run another. It gets the request's
// signal, since it may well answer SIGINT by going on to its next command.
func (m *member) isWrapper() bool {
	runsOther := func(under *member) bool {
		ownWorker := under.multiprocessing && under.parent == m
		return under.saver && !ownWorker
	}
	return !m.isTrainer() && slices.ContainsFunc(m.work(), runsOther)
}

// isAwaited picks a process whose signs of life do not matter: it is waited for until it is gone.
func (t tree) isAwaited(m *member) bool {
	return m.isTrainer() || m.supervisor || slices.ContainsFunc(t, m.feeds)
}
