package local

import (
	"bufio"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/job"
	"gpurun/internal/pool/queue"
	"gpurun/internal/pool/record"
	"gpurun/internal/sys/proc"
	"gpurun/internal/sys/sigaction"
	"gpurun/internal/sys/wire"
	"gpurun/internal/task/early"
	"gpurun/internal/task/scope"
	"gpurun/internal/task/terminal"
	"gpurun/internal/user/private"
	"gpurun/wrap"
)

// A supervisor is a process that runs its keeper's tasks, one at a time, and writes
// their logs. It shares the keeper's lock and lease, and becomes the keeper if that
// is killed. For a task that the keeper runs itself, it only stands by.
//
// Its name leaves gpurun out, so that no work is lost when somebody kills every gpurun.
const (
	supervisorName = "job-supervisor"
	apart          = "apart" // its argument, if it is no part of a task from which its job was started
)

type supervisor struct {
	link    *os.File
	console *terminal.Console
	said    words
	store   *private.Store
	early   *early.Process // for the next assignment

	// Of the present assignment.
	assignment *assignment
	record     *record.Record
	lease      *os.File
	log        *taskLog
	task       *supervision // nil while it stands by, or if the task could not start
	report     *report      // once the task has ended
	foreword   chan string  // if its log is to wait for one
}

// An order is a message with the descriptors that came with it.
type order struct {
	message
	files []*os.File
}

func serveSupervisor() {
	proc.ReserveThreadsIfScarce() // if there is no room for them, it dies before it has started anything
	proc.SetName(supervisorName)
	os.Unsetenv("GOMAXPROCS") // it was not meant for the programs that a supervisor runs
	if slices.Contains(os.Args, apart) {
		proc.CloseInherited()
	}
	s := &supervisor{link: takeStream(0), store: private.Open(queue.Locate().Live)}
	s.said.direct(io.Discard)
	s.console, _ = terminal.OpenConsole(terminal.Options{Prefix: job.Prefix, Words: &s.said}) // with Words it cannot fail
	anchor := scope.NewAnchor()
	s.serve()
	if s.assignment != nil {
		s.takeOver()
	}
	s.forget()
	anchor.Stay()
	drains.Wait() // a server that a task has left may still have its pipe
}

// serve returns when the keeper has gone.
func (s *supervisor) serve() {
	orders, signals := make(chan order), s.console.Signals()
	go s.read(orders)
	for {
		var ended <-chan wrap.Result
		var found <-chan []string
		if s.task != nil {
			ended, found = s.task.ended, s.task.found
		}
		select {
		case o, open := <-orders:
			if !open {
				return
			}
			s.obey(o)
		case sig := <-signals:
			s.tell(message{Kind: newsSignal, Number: int(sig.(syscall.Signal))})
		case ids := <-found:
			s.tell(message{Kind: newsContainers, Text: strings.Join(ids, " ")})
		case result := <-ended:
			sigaction.Deliver(syscall.SIGTERM)
			for len(signals) > 0 { // a shutdown's, which the keeper must hear of first
				s.tell(message{Kind: newsSignal, Number: int((<-signals).(syscall.Signal))})
			}
			s.end(&report{Result: result})
		}
	}
}

func (s *supervisor) read(orders chan<- order) {
	defer close(orders)
	in := &receiver{fd: int(s.link.Fd())}
	lines := bufio.NewReaderSize(in, 32<<10)
	for {
		line, err := lines.ReadString('\n')
		var o order
		if err != nil || wire.Unmarshal(line, &o.message) != nil {
			return
		}
		if o.Kind <= doReplant {
			count := min(o.Number, len(in.files))
			o.files, in.files = in.files[:count:count], in.files[count:]
		}
		orders <- o
	}
}

// A receiver reads a socket, and keeps the descriptors that come with the bytes.
type receiver struct {
	fd    int
	files []*os.File
}

func (r *receiver) Read(data []byte) (int, error) {
	control := make([]byte, unix.CmsgSpace(8*4))
	n, controlSize, _, _, err := unix.Recvmsg(r.fd, data, control, unix.MSG_CMSG_CLOEXEC)
	if err == unix.EINTR { //nolint:errorlint // a bare errno
		return 0, nil
	}
	if n <= 0 {
		return 0, io.EOF
	}
	parts, _ := unix.ParseSocketControlMessage(control[:controlSize]) // the kernel has made them
	for _, part := range parts {
		fds, _ := unix.ParseUnixRights(&part)
		for _, fd := range fds {
			r.files = append(r.files, os.NewFile(uintptr(fd), "from the keeper"))
		}
	}
	return n, nil
}

// tell needs no check: that the keeper has gone shows in what is read.
func (s *supervisor) tell(m message) { _, _ = s.link.Write(m.encode()) }

func (s *supervisor) obey(o order) {
	switch o.Kind {
	case doStart:
		s.accept(o)
		s.start(o.files[2], o.files[3], o.files[4])
	case doStandBy:
		s.accept(o)
	case doStartEarly:
		s.early = early.Start(o.Assignment.Args, o.Assignment.Env, o.Assignment.Dir)
	case doReplant:
		s.replant(o.files[0])
	case doSay:
		_, _ = s.said.Write([]byte(o.Text)) // a log takes everything
	case doAwaitForeword:
		s.foreword = make(chan string, 1)
	case doForeword:
		s.giveForeword(o.Text)
	case doForget:
		s.forget()
	case askFlush:
		log := s.log
		go func() {
			log.flush(time.Minute)
			s.tell(message{Kind: newsAnswer, Number: o.Number})
		}()
	default:
		s.steer(o.message)
	}
}

func (s *supervisor) steer(m message) {
	answer, sig := message{Kind: newsAnswer, Number: m.Number}, syscall.Signal(m.Number)
	switch {
	case s.task == nil || s.report != nil:
	case m.Kind == doAsk:
		s.task.Ask(sig)
	case m.Kind == doKill:
		s.task.Kill()
	case m.Kind == doSignal:
		s.task.Signal(sig)
	case m.Kind == doThaw:
		s.task.Thaw()
	case m.Kind == askFreeze:
		s.task.Freeze()
	case m.Kind == askPIDs:
		answer.PIDs = s.task.PIDs()
	}
	if m.Kind >= askFreeze {
		s.tell(answer)
	}
}

func (s *supervisor) accept(o order) {
	s.assignment, s.lease = o.Assignment, o.files[1]
	s.record = record.Unread(o.files[0])
}

func (s *supervisor) replant(file *os.File) {
	old := s.record
	s.record = record.Unread(file)
	if s.task != nil {
		s.task.replant(s.record)
	}
	old.Close()
}

func (s *supervisor) start(input, logEnd, output *os.File) {
	defer input.Close()
	defer output.Close()
	h := &home{Store: s.store, id: s.assignment.ID, run: s.assignment.Run}
	log := new(taskLog)
	log.do(func() { _ = log.open(h, "") }) // with no home the task runs all the same
	s.log = log
	s.said.direct(log)
	for _, line := range s.assignment.FirstLines {
		s.console.Say(line)
	}
	s.awaitForeword()
	log.drain(logEnd)

	task := newSupervision(s.assignment, s.console, h, s.record)
	command := task.command()
	command.Streams, command.Inherit = []uintptr{input.Fd(), output.Fd(), output.Fd()}, []int{int(s.lease.Fd())}
	command.Outlive = true
	command.Started = func(pid int) { s.tell(message{Kind: newsStarted, PIDs: []int{pid}}) }
	// Should this process be killed, the keeper inherits the task and goes on from this.
	command.Exited = func(result wrap.Result) { task.writeResult(record.Exited, result) }
	// Without this write the attempt counts as never launched.
	// A process that was started early is named now, since it could not be found by its age.
	ready := s.early.Process()
	err := task.tryWrite(func(t *record.Task) { t.PID, t.PIDStart, t.Session = ready.PID, ready.Start, ready.Session })
	if err != nil {
		output.Close()
		s.end(unrecorded(err))
		return
	}
	command.Child = s.early.Become(early.Turn{
		Args: command.Args, Env: command.Env, Dir: command.Dir, Streams: command.Streams, Inherit: command.Inherit,
	})
	s.early = nil
	if err := task.start(command); err != nil {
		output.Close()
		task.write(func(t *record.Task) { t.Stage = record.NoTask })
		s.end(refusal(task.Args[0], task.Dir, err))
		return
	}
	s.task = task
}

// end does not let a slow log hold up the GPUs.
func (s *supervisor) end(r *report) {
	r.Logged = s.log.flush(20 * time.Millisecond)
	s.report = r
	s.tell(message{Kind: newsEnded, Report: r})
}

func (s *supervisor) forget() {
	s.early.Dismiss()
	s.early = nil
	if s.assignment == nil {
		return
	}
	s.giveForeword("")
	s.said.direct(io.Discard)
	s.log.closeLater()
	s.lease.Close()
	s.record.Close()
	s.assignment, s.record, s.lease, s.log, s.task, s.report = nil, nil, nil, nil, nil, nil
}

// takeOver keeps the job to its end, if its keeper has left it with a task.
func (s *supervisor) takeOver() {
	s.giveForeword("")
	r, err := record.Read(s.record.File())
	if err != nil {
		return
	}
	q, err := openQueue(s.console)
	if err != nil {
		return
	}
	a := s.assignment
	found := examine(r, a.Run)
	if found.Stage != job.Started {
		if found.Stage == job.Over {
			found.drop(q)
			_ = found.close(q, s.store) // or the next to find it does
		}
		return
	}
	spec, err := job.DecodeSpec([]byte(a.Spec))
	if err != nil {
		spec = nil
	}
	k := found.newKeeper(q, spec, s.console, s.store)
	k.log = s.log
	k.log.startCopy(k.Spec.LogFile(k.Key))
	k.inherit(found, a.Entry, s.task, s.report)
}
