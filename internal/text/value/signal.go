package value

import (
	"fmt"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

const lastSignal = 64 // SIGRTMAX on Linux

// Signal reads TERM, SIGTERM, term or 15. It refuses the signals that pause a
// task, or that reach it for other reasons, since they cannot ask it to stop.
func Signal(text string) (syscall.Signal, error) {
	name := strings.TrimPrefix(strings.ToUpper(strings.TrimSpace(text)), "-")
	signal := unix.SignalNum("SIG" + strings.TrimPrefix(name, "SIG"))
	if number, err := strconv.Atoi(name); err == nil && digits(name) && number <= lastSignal {
		signal = syscall.Signal(number)
	} else if signal == 0 {
		return 0, fmt.Errorf("%q is not a signal; use a name such as TERM, INT or USR1, or its number", text)
	}
	switch signal {
	case 0, unix.SIGSTOP, unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU, unix.SIGCONT, unix.SIGCHLD, unix.SIGURG, unix.SIGWINCH:
		return 0, fmt.Errorf("the signal %q cannot ask a task to stop; use TERM, INT, USR1 or KILL", text)
	}
	return signal, nil
}
