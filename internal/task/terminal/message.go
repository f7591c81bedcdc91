package terminal

import (
	"errors"

	"golang.org/x/sys/unix"
)

// FrontVariable tells a keeper of its front: the front's pid, which standard
// descriptors to replace, and where the socket, the pty and the terminal are.
const (
	FrontVariable = "_GPURUN_FRONT"
	frontFormat   = "%d %d %d %d %d"
)

// The front and the keeper are one binary, and talk in packets: a kind, then text.
type kind byte

const (
	// From the keeper.
	say kind = iota + 1
	progress
	taskStarted // its pid
	taskEnded
	suspend

	// From the front.
	signalled   // one byte, the signal
	modesTaken  // the terminal's own modes and ours, to put back if the front is killed
	filterFound // the pid and start time of the filter that reads the task's pipe, and that descriptor
	relayed     // output, for the transcript
	missed      // how many bytes of it could not be sent
	echoed      // what the pty will make of some keys
	typed       // keys for a task that reads them raw
	drained     // answers taskEnded
	hungUp
	hungUpInteractive

	// From a visitor, who is sent bare output. It may be of another release.
	resized kind = 'w' // the first says that it has a keyboard
	keyed   kind = 'k'
)

// post never blocks: the other side may be stopped.
func post(socket int, k kind, text string) bool {
	return unix.Sendto(socket, append([]byte{byte(k)}, text...), unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL, nil) == nil
}

// receive waits for a packet. Its kind is 0 when the other side has gone.
func receive(socket int, buffer []byte) (kind, []byte) {
	for {
		n, err := unix.Read(socket, buffer)
		// A peer that leaves unread packets behind raises ECONNRESET once,
		// ahead of those that it sent.
		if errors.Is(err, unix.EINTR) || errors.Is(err, unix.ECONNRESET) {
			continue
		}
		if n <= 0 {
			return 0, nil
		}
		return kind(buffer[0]), buffer[1:n]
	}
}
