package pause

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"gpurun/internal/sys/proc"
)

const (
	stackName = ".gpu_owner_stack"
	maxStack  = 1 << 20
	lockLimit = 5 * time.Second
)

// Server is an entry on the stack.
type Server struct {
	PID    int
	Socket string
}

// Stack lists the live entries, newest last. It never creates the file.
func Stack() ([]Server, error) {
	f, stack, err := openStack(os.O_RDONLY, unix.LOCK_SH)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	closeStack(f)
	return slices.DeleteFunc(stack, func(s Server) bool { return proc.Gone(s.PID) }), nil
}

// Top is the socket of the GPU's current owner.
func Top() (socket string, err error) {
	stack, err := Stack()
	if err != nil {
		return "", err
	}
	if len(stack) > 0 {
		return stack[len(stack)-1].Socket, nil
	}
	if home := os.Getenv("HOME"); home != "" {
		socket = filepath.Join(home, ".gpu_pause.sock")
		if _, err := os.Stat(socket); err == nil {
			return socket, nil
		}
	}
	return "", errors.New("no gpu_pause server is running: ~/" + stackName +
		" lists none and there is no ~/.gpu_pause.sock; name a job instead")
}

// changeStack rewrites the stack in place, as the other programs expect.
func changeStack(change func([]Server) []Server) error {
	flag := os.O_RDWR
	// Made under sudo, the file would lock the home's owner out.
	var home unix.Stat_t
	if unix.Stat(os.Getenv("HOME"), &home) == nil && int(home.Uid) == os.Geteuid() {
		flag |= os.O_CREATE
	}
	f, stack, err := openStack(flag, unix.LOCK_EX)
	if err != nil {
		return err
	}
	defer closeStack(f)
	data := formatStack(pruned(change(pruned(stack))))
	if _, err := f.WriteAt(data, 0); err != nil {
		return err
	}
	return f.Truncate(int64(len(data)))
}

func pruned(stack []Server) []Server {
	for len(stack) > 0 && proc.Gone(stack[len(stack)-1].PID) {
		stack = stack[:len(stack)-1]
	}
	return stack
}

func openStack(flag, lock int) (*os.File, []Server, error) {
	home := os.Getenv("HOME")
	if home == "" {
		return nil, nil, fmt.Errorf("HOME is not set, so ~/%s: %w", stackName, fs.ErrNotExist)
	}
	f, err := os.OpenFile(filepath.Join(home, stackName), flag|unix.O_NONBLOCK, 0o600)
	if err != nil {
		return nil, nil, err
	}
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() || info.Size() > maxStack {
		f.Close()
		return nil, nil, fmt.Errorf("%s is not a list of gpu_pause servers; move it away", f.Name())
	}
	for deadline := time.Now().Add(lockLimit); ; time.Sleep(5 * time.Millisecond) {
		err = unix.Flock(int(f.Fd()), lock|unix.LOCK_NB)
		if !errors.Is(err, unix.EAGAIN) {
			break
		}
		if time.Now().After(deadline) {
			err = fmt.Errorf("locked for over %v; is one of your scripts stopped?", lockLimit)
			break
		}
	}
	var data []byte
	if err == nil {
		data, err = io.ReadAll(io.LimitReader(f, maxStack))
	}
	if err != nil {
		closeStack(f)
		return nil, nil, fmt.Errorf("cannot read %s: %w", f.Name(), err)
	}
	return f, parseStack(string(data)), nil
}

func closeStack(f *os.File) {
	_ = unix.Flock(int(f.Fd()), unix.LOCK_UN) // a child about to exec may share the descriptor
	f.Close()
}

func parseStack(text string) []Server {
	var stack []Server
	for line := range strings.Lines(text) {
		number, socket, _ := strings.Cut(strings.TrimSpace(line), ":")
		if pid, err := strconv.ParseInt(number, 10, 32); err == nil && pid > 0 && socket != "" {
			stack = append(stack, Server{int(pid), socket})
		}
	}
	return stack
}

func formatStack(stack []Server) []byte {
	var data []byte
	for _, s := range stack {
		data = fmt.Appendf(data, "%d:%s\n", s.PID, s.Socket)
	}
	return data
}
