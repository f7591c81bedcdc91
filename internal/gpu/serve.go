package gpu

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const probeName = "gpurun-probe"

// IsProbe reports whether this process is a Probe's child. If so, main must
// exit with ServeProbe's result and do nothing else.
func IsProbe() bool { return len(os.Args) == 1 && os.Args[0] == probeName }

// ServeProbe answers the parent until it closes the socket or dies.
func ServeProbe() int {
	// What is sent to the parent's process group is meant for the parent.
	signal.Ignore(unix.SIGINT, unix.SIGTSTP, unix.SIGHUP, unix.SIGQUIT, unix.SIGUSR1, unix.SIGUSR2)
	closeInherited()
	_ = os.WriteFile("/proc/self/comm", []byte(probeName), 0) // or top shows "exe"

	// The driver gets a goroutine of its own, so that the parent's end is
	// noticed even while a call hangs.
	requests := make(chan struct{}, 1)
	go answer(requests)
	for request := make([]byte, 1); ; requests <- struct{}{} {
		if _, err := os.Stdin.Read(request); err != nil {
			return 0
		}
	}
}

func answer(requests <-chan struct{}) {
	runtime.LockOSThread() // a parent-death signal follows the thread that forked
	replies := json.NewEncoder(os.Stdin)
	var d driver
	for range requests {
		_ = replies.Encode(newReply(d.sample())) // fails only if the parent has gone
	}
}

// closeInherited lets go of the leases, locks and pipes that came through
// exec. The runtime's own descriptors are those marked close-on-exec.
func closeInherited() {
	entries, _ := os.ReadDir("/proc/self/fd") // /proc is there: we were started from it
	for _, entry := range entries {
		fd, err := strconv.Atoi(entry.Name())
		if err != nil || fd <= unix.Stderr {
			continue
		}
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err == nil && flags&unix.FD_CLOEXEC == 0 {
			unix.Close(fd)
		}
	}
}

// reply is one answer on the socket.
type reply struct {
	Sample   Sample
	Error    string
	NoDriver bool // Error continues the text of ErrNoDriver
}

func newReply(sample Sample, err error) reply {
	switch {
	case err == nil:
		return reply{Sample: sample}
	case errors.Is(err, ErrNoDriver):
		return reply{Error: strings.TrimPrefix(err.Error(), ErrNoDriver.Error()), NoDriver: true}
	}
	return reply{Error: err.Error()}
}

func (r reply) err() error {
	switch {
	case r.NoDriver:
		return fmt.Errorf("%w%s", ErrNoDriver, r.Error)
	case r.Error != "":
		return errors.New(r.Error)
	}
	return nil
}
