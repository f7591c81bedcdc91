package container

import (
	"context"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/job"
	"gpurun/internal/sys/proc"
)

// Task is what a Set is told of the task whose containers it follows.
type Task struct {
	Tag   string
	Notes string   // the file, if the job has a place for one
	Args  []string // of its command, unless it has been adopted
	Env   job.Env
	Lease int

	StopSignal syscall.Signal // if it was named
	Grace      time.Duration
	Resumed    bool // a process that has since been killed began to stop it

	PIDs       func() []int // its processes outside the containers
	OnGPU      func(pids []int) []int
	BeforeStop func()
	Found      func(ids []string) // hears which run, whenever that changes
	Warn, Note func(line string)
}

// A Set is the containers of one task. An engine can be slow, so no method but Await waits for one:
// they change what is wanted, and one goroutine looks at the containers and brings them in line.
// A nil Set is that of a task with none.
type Set struct {
	task   Task
	direct command // the task's own, if that creates a container
	lease  *os.File
	nudge  chan struct{}
	over   chan End

	mu      sync.Mutex
	wanted  wishes
	firsts  []proc.Process // of those that run
	running bool
	engines []engine

	all          []*container
	said         map[string]bool
	notesSize    int64
	clientsAsked bool
	stopped      bool // one ran when the task was asked to stop
}

type wishes struct {
	frozen, thawed bool
	stop           syscall.Signal // 0 until it is asked
	kill           bool
	commandEnded   time.Time
}

// New is a set that has yet to be followed.
func New(task Task) *Set {
	s := &Set{task: task, nudge: make(chan struct{}, 1), over: make(chan End, 1), said: map[string]bool{}}
	if c := read(task.Args); c.creates() {
		s.direct, s.engines = c, []engine{engineOf(c, task.Env)}
	}
	return s
}

// Follow is for when the task has started.
func (s *Set) Follow() {
	if s == nil {
		return
	}
	if fd, err := unix.FcntlInt(uintptr(s.task.Lease), unix.F_DUPFD_CLOEXEC, 3); err == nil {
		s.lease = os.NewFile(uintptr(fd), "lease")
	}
	go s.follow()
}

func (s *Set) wish(change func(*wishes)) {
	if s == nil {
		return
	}
	s.mu.Lock()
	change(&s.wanted)
	s.mu.Unlock()
	s.poke()
}

func (s *Set) poke() {
	select {
	case s.nudge <- struct{}{}:
	default:
	}
}

// Ask has each container stop, also one that is only now starting.
func (s *Set) Ask(sig syscall.Signal) {
	s.wish(func(w *wishes) {
		if w.stop == 0 {
			w.stop, w.frozen, w.thawed = sig, false, true
		}
	})
}

// Kill kills them.
func (s *Set) Kill() { s.wish(func(w *wishes) { w.kill, w.frozen, w.thawed = true, false, true }) }

// Freeze pauses them, until Thaw or a request to stop.
func (s *Set) Freeze() { s.wish(func(w *wishes) { w.frozen, w.thawed = true, false }) }

// Thaw undoes Freeze.
func (s *Set) Thaw() { s.wish(func(w *wishes) { w.frozen, w.thawed = false, true }) }

// PIDs lists their processes, as far as those can be seen.
func (s *Set) PIDs() (pids []int) {
	if s == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, first := range s.firsts {
		pids = append(pids, proc.PIDs(family(first))...)
	}
	return pids
}

// knowsEngine reads the notes itself, since a script's first container may be newer than the last look.
func (s *Set) knowsEngine() bool {
	s.mu.Lock()
	known := len(s.engines) > 0
	s.mu.Unlock()
	return known || len(noted(s.task.Notes)) > 0
}

// Serves picks the descendants of a task that belong to an engine, and that end with their containers.
func (s *Set) Serves(pid int) bool {
	p, err := proc.Read(pid)
	return err == nil && slices.Contains(helpers, p.Name) && s.knowsEngine() || proc.Getenv(pid, waiterVariable) != ""
}

// Relays picks the clients. They must not get the stop signal, or the container would have two.
func (s *Set) Relays(pid int) bool { return isClient(pid) && s.knowsEngine() }

// AwaitedBy picks a client while a container runs. It is at work, however little it does.
func (s *Set) AwaitedBy(pid int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.running && isClient(pid)
}

const firstLook = 500 * time.Millisecond

// follow looks ever more seldom while nothing happens, since the waiters tell of each end.
func (s *Set) follow() {
	defer s.lease.Close()
	ctx, dismissWaiters := context.WithCancel(context.Background())
	defer dismissWaiters()
	if s.direct.creates() && s.task.Notes != "" {
		_ = note(s.task.Notes, s.engines[0]) // only an adoption needs it
	}
	var running []*container
	for pause := firstLook; ; pause *= 2 {
		if s.rest(pause) {
			pause = firstLook
		}
		s.mu.Lock()
		wanted := s.wanted
		s.mu.Unlock()
		s.obey(wanted, running) // at once, since a look can take much of the grace period
		obeyed := running
		var answered bool
		running, answered = s.look(ctx, wanted)
		if len(running) == 0 && !wanted.commandEnded.IsZero() && !s.withdraw(wanted) {
			s.over <- s.end(wanted.commandEnded)
			return
		}
		hasObeyed := func(c *container) bool { return slices.Contains(obeyed, c) }
		s.obey(wanted, slices.DeleteFunc(slices.Clone(running), hasObeyed))
		s.lookAround(wanted, running, answered)
		unwatched := slices.ContainsFunc(running, func(c *container) bool { return !c.waiter.waits() })
		if unwatched || wanted.kill || len(running) == 0 && wanted.stop != 0 {
			pause = min(pause, time.Second)
		}
	}
}

// rest reports whether it was cut short by news.
func (s *Set) rest(pause time.Duration) (news bool) {
	for limit := time.After(pause); ; {
		var glance <-chan time.Time
		if !s.direct.creates() {
			glance = time.After(time.Second)
		}
		select {
		case <-s.nudge:
			return true
		case <-limit:
			return false
		case <-glance:
			if info, err := os.Stat(s.task.Notes); err == nil && info.Size() != s.notesSize {
				s.notesSize = info.Size()
				return true
			}
		}
	}
}

// look asks every engine, and lists the containers that run.
func (s *Set) look(ctx context.Context, wanted wishes) (running []*container, answered bool) {
	engines := s.engines
	if !s.direct.creates() {
		engines = noted(s.task.Notes)
	}
	listed, count := map[*container]bool{}, len(s.all)
	answered = true
	for _, e := range engines {
		found, err := e.list(s.task.Tag)
		if err != nil && s.running {
			s.once(s.task.Warn, "cannot ask about the job's containers: "+err.Error())
		}
		answered = answered && err == nil
		for _, i := range found {
			c := s.container(i.ID, e)
			c.update(i)
			listed[c] = true
		}
	}
	var firsts []proc.Process
	var ids []string
	for _, c := range s.all {
		if !listed[c] && c.running {
			c.miss(answered)
		}
		if !c.running {
			s.tidy(c)
			continue
		}
		c.outlived, c.ended = !wanted.commandEnded.IsZero(), time.Time{}
		if c.waiter == nil || c.waiter.started != c.State.StartedAt {
			c.startWaiter(ctx, s.task.Tag, s.lease, s.poke)
		}
		running, firsts, ids = append(running, c), append(firsts, c.first), append(ids, c.ID)
	}
	changed := len(s.all) > count || len(firsts) != len(s.firsts)
	s.mu.Lock()
	s.engines, s.firsts, s.running = engines, firsts, len(running) > 0
	s.mu.Unlock()
	if changed {
		s.task.Found(ids)
	}
	reapHelpers()
	return running, answered
}

func (s *Set) container(id string, e engine) *container {
	if i := slices.IndexFunc(s.all, func(c *container) bool { return c.ID == id }); i >= 0 {
		return s.all[i]
	}
	s.all = append(s.all, &container{engine: e, code: unknown})
	return s.all[len(s.all)-1]
}

func (s *Set) tidy(c *container) {
	if c.ended.IsZero() {
		c.ended = time.Now()
	}
	if c.Config.Labels[detachedLabel] == toRemove && c.hasExited() && !c.removed {
		c.removed = true
		s.check(c, "remove", c.order("rm", "--volumes"))
	}
}

// reapHelpers is for those that this process has inherited, and that end after the task's own processes.
func reapHelpers() {
	for _, p := range proc.Children(os.Getpid()) {
		if p.Dead() && slices.Contains(helpers, p.Name) {
			_, _ = unix.Wait4(p.PID, nil, unix.WNOHANG, nil) // the engine has its exit code
		}
	}
}

// withdraw removes the containers that a stopped task has created and that have yet to start,
// since a daemon would start them although their client has gone. It reports whether there were any.
func (s *Set) withdraw(wanted wishes) (found bool) {
	for _, c := range s.all {
		if c.State.Status == "created" && !c.removed && (wanted.stop != 0 || wanted.kill) {
			c.removed, found = true, true
			_ = c.order("rm", "--force") // if it has started instead, the next look finds it
		}
	}
	return found
}

func (s *Set) obey(wanted wishes, running []*container) {
	for _, c := range running {
		if c.hasGone() {
			continue
		}
		s.stopped = s.stopped || wanted.stop != 0 || wanted.kill
		if wanted.thawed && (!c.asked || c.State.Paused) {
			s.check(c, "resume", c.thaw())
		}
		switch {
		case wanted.kill:
			s.check(c, "kill", c.kill())
		case wanted.stop != 0 && !c.asked:
			c.asked = true
			s.task.BeforeStop()
			s.check(c, "stop", c.ask(wanted.stop, s.task))
		case wanted.frozen:
			s.check(c, "pause", c.freeze())
		}
	}
}

// lookAround sees to what concerns no one container.
func (s *Set) lookAround(wanted wishes, running []*container, answered bool) {
	if len(running) > 0 && !wanted.commandEnded.IsZero() && wanted.stop == 0 && !wanted.kill {
		s.once(s.task.Note, "the command has exited, and the job goes on while "+running[0].String()+" runs")
	}
	// A client that has no container yet may be pulling an image. Without an engine, it is the only way in.
	if wanted.stop != 0 && !s.clientsAsked && (len(running) == 0 || !answered && !s.stopped) {
		s.clientsAsked = true
		for _, pid := range slices.DeleteFunc(s.task.PIDs(), func(pid int) bool { return !isClient(pid) }) {
			if p, err := proc.Read(pid); err == nil {
				_ = p.Signal(wanted.stop) // it may have just gone
			}
		}
	}
}

// check says nothing of a container that has ended meanwhile, where that can be seen.
func (s *Set) check(c *container, verb string, err error) {
	if err != nil && (!c.running || !c.hasGone()) {
		s.once(s.task.Warn, "cannot "+verb+" "+c.String()+": "+err.Error())
	}
}

func (s *Set) once(say func(string), line string) {
	if !s.said[line] {
		s.said[line] = true
		say(line)
	}
}
