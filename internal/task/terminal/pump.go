package terminal

import (
	"errors"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	forever   = -time.Millisecond
	chunkSize = 32 << 10

	// drainLimit is more than a pipe or a terminal holds. It ends a drain that
	// a busy writer would keep going.
	drainLimit = 2 << 20
)

func itoa(n int) string { return strconv.Itoa(n) }

// ready waits for a descriptor, and returns its events, or 0 if time ran out.
func ready(fd int, events int16, timeout time.Duration) int16 {
	fds := []unix.PollFd{{Fd: int32(fd), Events: events}}
	for {
		if _, err := unix.Poll(fds, int(timeout.Milliseconds())); !errors.Is(err, unix.EINTR) {
			return fds[0].Revents
		}
	}
}

// writeAll returns what could not be written.
func writeAll(fd int, data []byte, timeout time.Duration) []byte {
	for len(data) > 0 {
		n, err := unix.Write(fd, data)
		switch {
		case err == nil:
			data = data[n:]
		case errors.Is(err, unix.EINTR):
		case !errors.Is(err, unix.EAGAIN) || ready(fd, unix.POLLOUT, timeout) != unix.POLLOUT:
			return data
		}
	}
	return nil
}

// readOutput reads what has arrived at a non-blocking descriptor. A terminal
// gives at most 4 KiB a read, and may cut a \r\n in two, which is avoided here.
func readOutput(fd int, buffer []byte) ([]byte, error) {
	const spare = 16
	for size := 0; ; {
		n, err := unix.Read(fd, buffer[size:max(size+1, len(buffer)-spare)])
		if size == 0 && n <= 0 {
			return nil, err
		}
		size += max(n, 0)
		more := buffer[size-1] == '\r' && size < len(buffer) || n >= bulkSize && size < len(buffer)-spare
		if n <= 0 || !more {
			return buffer[:size], nil
		}
	}
}

// A pump hands on whatever arrives at a descriptor, which it owns.
type pump struct {
	from    int
	deliver func([]byte) bool // false closes the descriptor, so that the writer learns of it

	mu     sync.Mutex
	buffer []byte
	closed bool
}

// startPump calls idle, if set, after each quiet second.
func startPump(from int, idle func(), deliver func([]byte) bool) *pump {
	p := &pump{from: from, deliver: deliver, buffer: make([]byte, chunkSize)}
	_ = unix.SetNonblock(from, true) // cannot fail on an open descriptor
	timeout := forever
	if idle != nil {
		timeout = time.Second
	}
	go func() {
		defer unix.Close(from)
		for p.flush() {
			if ready(from, unix.POLLIN, timeout) == 0 && idle != nil {
				idle()
			}
		}
	}()
	return p
}

// flush hands on what has arrived, and reports whether more may come.
func (p *pump) flush() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	for moved := 0; !p.closed && moved < drainLimit; {
		data, err := readOutput(p.from, p.buffer)
		if errors.Is(err, unix.EAGAIN) {
			break
		}
		p.closed = len(data) == 0 || !p.deliver(data)
		moved += len(data)
	}
	return !p.closed
}
