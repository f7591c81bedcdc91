package gpu

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"

	"gpurun/internal/sys/proc"
)

const probeName = "gpurun-probe"

// The two requests.
const withLinks, withoutLinks byte = '\n', '-'

// IsProbe reports whether this process is a Probe's child. If so, main must
// exit with ServeProbe's result and do nothing else.
func IsProbe() bool { return len(os.Args) == 1 && os.Args[0] == probeName }

// ServeProbe answers the parent until it closes the socket or dies.
func ServeProbe() int {
	// What is sent to the parent's process group is meant for the parent.
	signal.Ignore(unix.SIGINT, unix.SIGTSTP, unix.SIGHUP, unix.SIGQUIT, unix.SIGUSR1, unix.SIGUSR2)
	proc.CloseInherited()   // leases, locks and pipes
	proc.SetName(probeName) // or top shows "exe"

	// The driver gets a goroutine of its own, so that the parent's end is
	// noticed even while a call hangs.
	requests := make(chan byte, 1)
	go answer(requests)
	for request := make([]byte, 1); ; requests <- request[0] {
		if _, err := os.Stdin.Read(request); err != nil {
			return 0
		}
	}
}

func answer(requests <-chan byte) {
	runtime.LockOSThread() // a parent-death signal follows the thread that forked
	replies := json.NewEncoder(os.Stdin)
	var d driver
	for request := range requests {
		sample, err := d.sample(request == withLinks)
		for i := range sample.Cards {
			sample.Cards[i].markDesktop()
			sample.Cards[i].Windows = sample.Cards[i].Windows || unix.Access("/dev/dxg", unix.F_OK) == nil
		}
		r := reply{Sample: sample, NoDriver: errors.Is(err, ErrNoDriver)}
		if err != nil {
			r.Error = strings.TrimPrefix(err.Error(), ErrNoDriver.Error())
		}
		_ = replies.Encode(r) // fails only if the parent has gone
	}
}

// reply is one answer on the socket.
type reply struct {
	Sample   Sample
	Error    string
	NoDriver bool // Error continues the text of ErrNoDriver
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
