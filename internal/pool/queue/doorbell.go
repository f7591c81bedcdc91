package queue

import (
	"errors"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/data/state"
	"gpurun/internal/job"
	"gpurun/internal/sys/proc"
	"gpurun/internal/text/display"
)

// A doorbell is a packet socket that only a job's keeper holds. A connection
// wakes it. A packet on the connection is a request, and gets one in reply.
const (
	bellSuffix = ".bell"
	socketType = unix.SOCK_SEQPACKET | unix.SOCK_NONBLOCK | unix.SOCK_CLOEXEC
	packetSize = 4096
)

func bellName(key state.Key) string { return string(key) + bellSuffix }

func byDescriptor(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

func (q *Queue) makeBell(key state.Key) (*os.File, error) {
	socket, err := unix.Socket(unix.AF_UNIX, socketType, 0)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	name := bellName(key)
	err = q.create(name, func() error {
		return unix.Bind(socket, &unix.SockaddrUnix{Name: q.dir.PinnedPath(name)})
	})
	if err == nil {
		err = errors.Join(q.setMode(name, unix.S_IFSOCK, 0o666), unix.Listen(socket, 128))
	}
	if err != nil {
		unix.Close(socket)
		return nil, err
	}
	return os.NewFile(uintptr(socket), name), nil
}

// dial connects to a doorbell. connect would follow a link, so it is given the
// file that has been checked.
func (q *Queue) dial(key state.Key) (int, error) {
	file, err := q.openSpecial(bellName(key), unix.O_PATH, unix.S_IFSOCK)
	if err != nil {
		return -1, err
	}
	defer unix.Close(file)
	socket, err := unix.Socket(unix.AF_UNIX, socketType, 0)
	if err != nil {
		return -1, err
	}
	if err := unix.Connect(socket, &unix.SockaddrUnix{Name: byDescriptor(file)}); err != nil {
		unix.Close(socket)
		return -1, err
	}
	return socket, nil
}

type answer int

const (
	answers answer = iota
	stopped
	absent
)

func (q *Queue) ring(key state.Key) answer {
	socket, err := q.dial(key)
	if errors.Is(err, unix.EAGAIN) {
		return stopped // it has let the rings pile up
	}
	if err != nil {
		return absent
	}
	keeper := peer(socket)
	unix.Close(socket)
	if isStopped(keeper) {
		return stopped
	}
	return answers
}

func isStopped(keeper unix.Ucred) bool {
	p, err := proc.Read(int(keeper.Pid))
	return err == nil && p.Stopped()
}

func peer(socket int) unix.Ucred {
	credentials, err := unix.GetsockoptUcred(socket, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return unix.Ucred{Uid: ^uint32(0)}
	}
	return *credentials
}

// Request is something asked of a keeper.
type Request struct {
	job.Action
	UID        int // as the kernel tells it
	connection *os.File
}

// Reply answers the request, with words for the one who asked or with a refusal.
func (r Request) Reply(words string, refusal error) {
	reply := "+" + words
	if refusal != nil {
		reply = "-" + refusal.Error()
	}
	_, _ = r.connection.WriteString(reply[:min(len(reply), packetSize)]) // they may have left
	r.connection.Close()
}

// HangUp leaves the request unanswered, so that its Ask gives ErrNoKeeper.
func (r Request) HangUp() { r.connection.Close() }

// Accept answers the request, and returns its connection for whatever is to follow.
func (r Request) Accept(words string) *os.File {
	_, _ = r.connection.WriteString("+" + words) // they may have left
	_ = r.connection.SetReadDeadline(time.Time{})
	return r.connection
}

// Why Ask got no reply.
var (
	ErrNoKeeper = errors.New("its gpurun process is gone")
	ErrNoAnswer = errors.New("its gpurun process does not answer")
)

// Answers reports whether a job has a keeper at its doorbell.
func (q *Queue) Answers(key state.Key) bool { return q.ring(key) != absent }

// Ask puts a request to a job's keeper, and waits for the reply. A keeper that
// is stopped is continued for it, if the request is urgent and the kernel lets us.
func (q *Queue) Ask(key state.Key, action job.Action, timeout time.Duration) (string, error) {
	connection, keeper, err := q.connect(key)
	if err != nil {
		return "", err
	}
	defer connection.Close()
	var stopped *proc.Process
	urgent := action.Verb != job.VerbAmend && action.Verb != job.VerbAwait
	if p, err := proc.Read(int(keeper.Pid)); urgent && err == nil && p.Stopped() {
		stopped = &p
	}
	return put(connection, string(key)+" "+action.String(), timeout, stopped)
}

// Call is Ask for a request that the keeper may Accept. It speaks only to one of
// the user's own, since anyone can put up a doorbell.
func (q *Queue) Call(key state.Key, verb job.Verb, timeout time.Duration) (connection *os.File, words string, err error) {
	connection, keeper, err := q.connect(key)
	if err != nil {
		return nil, "", err
	}
	err = ErrNoKeeper
	if int(keeper.Uid) == os.Geteuid() {
		words, err = put(connection, string(key)+" "+job.Action{Verb: verb}.String(), timeout, nil)
	}
	if err != nil {
		connection.Close()
		return nil, "", err
	}
	return connection, words, connection.SetReadDeadline(time.Time{})
}

func (q *Queue) connect(key state.Key) (connection *os.File, keeper unix.Ucred, err error) {
	socket, err := q.dial(key)
	if errors.Is(err, unix.EAGAIN) {
		return nil, keeper, ErrNoAnswer
	}
	if err != nil {
		return nil, keeper, ErrNoKeeper
	}
	return os.NewFile(uintptr(socket), string(key)), peer(socket), nil
}

// put sends a request, continues the stopped process if there is one, and reads the reply.
func put(connection *os.File, request string, timeout time.Duration, stopped *proc.Process) (string, error) {
	if _, err := connection.WriteString(request); err != nil {
		return "", ErrNoKeeper
	}
	if stopped != nil {
		_ = stopped.Signal(unix.SIGCONT) // it may be another user's
	}
	reply, err := readPacket(connection, timeout)
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return "", ErrNoAnswer
	case err != nil:
		return "", ErrNoKeeper
	case reply[0] != '+':
		return "", errors.New(display.Text(reply[1:]))
	}
	return display.Text(reply[1:]), nil
}

func readPacket(connection *os.File, timeout time.Duration) (string, error) {
	packet := make([]byte, packetSize)
	if err := connection.SetReadDeadline(time.Now().Add(timeout)); err != nil {
		return "", err
	}
	n, err := connection.Read(packet)
	return string(packet[:n]), err
}

// AwaitEnd sleeps until the job may have ended, and at most for timeout. It
// returns false at once if the job has neither a keeper nor a lease to tell of that.
func (q *Queue) AwaitEnd(key state.Key, timeout time.Duration) (waited bool) {
	_, err := q.Ask(key, job.Action{Verb: job.VerbAwait}, timeout)
	if err == nil || errors.Is(err, ErrNoAnswer) {
		return true
	}
	lease, err := q.openLease(key, unix.O_WRONLY)
	if err != nil {
		return false
	}
	defer unix.Close(lease)
	_, _ = unix.Poll([]unix.PollFd{{Fd: int32(lease)}}, int(min(timeout, time.Second).Milliseconds()))
	return true
}

// answerBell runs until the bell is closed.
func (m *Member) answerBell(bell *os.File, key state.Key) {
	raw, _ := bell.SyscallConn() // fails only for a nil file
	_ = raw.Read(func(fd uintptr) bool {
		for {
			socket, _, err := unix.Accept4(int(fd), unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC)
			if err != nil {
				return false
			}
			m.rouse()
			if onlyRang(socket) {
				unix.Close(socket)
			} else {
				go m.receive(socket, key)
			}
		}
	})
}

// onlyRang reports whether the caller has hung up with nothing to ask.
func onlyRang(socket int) bool {
	n, _, err := unix.Recvfrom(socket, make([]byte, 1), unix.MSG_PEEK)
	return n == 0 && err == nil
}

func (m *Member) receive(socket int, key state.Key) {
	request := Request{UID: int(peer(socket).Uid), connection: os.NewFile(uintptr(socket), "")}
	packet, err := readPacket(request.connection, 5*time.Second)
	// Anyone can give this doorbell another job's name.
	packet, ours := strings.CutPrefix(packet, string(key)+" ")
	if err != nil || !ours {
		request.HangUp()
		return
	}
	request.Action, err = job.ParseAction(packet)
	if err != nil {
		request.Reply("", err)
		return
	}
	if request.Verb != job.VerbAwait {
		m.serve(request)
		return
	}
	// They close the connection when they have waited long enough.
	gone := make(chan struct{})
	go func() {
		defer close(gone)
		_, _ = readPacket(request.connection, 24*time.Hour)
	}()
	select {
	case <-gone:
	case <-m.left:
	}
	request.Reply("it has ended", nil)
}
