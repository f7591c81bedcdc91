package terminal

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// bulkSize is more than a prompt or a progress bar writes at once.
const bulkSize = 2048

const batchSize = 2 * chunkSize

// relay moves some output to the terminal, and says how much.
func (f *front) relay() int {
	if f.detached {
		return 0
	}
	data, _ := readOutput(f.master, f.buffer)
	size := len(data)
	if size == 0 {
		return 0
	}
	if size < bulkSize {
		f.check() // echo must be off before a password prompt shows
		f.checkSoon()
	}
	f.speaker.midLine = data[size-1] != '\n'
	if f.options.Copy != nil {
		_, _ = f.options.Copy.Write(untranslate(slices.Clone(data))) // a full disk must not stop the task
	}
	// Waking the keeper costs as much as relaying, so a flood goes to it in batches.
	f.batch = append(f.batch, data...)
	if size < bulkSize || len(f.batch) >= batchSize {
		f.reportOutput()
	}
	if !f.show(data) {
		if f.terminal < 0 {
			f.signalForeground(unix.SIGPIPE)
		}
		f.hangUp()
	}
	return size
}

// reportOutput sends the keeper the batch. A socket counts as writable only while it is
// mostly empty, so this leaves room for signals. A keeper that is stopped is waited for once.
func (f *front) reportOutput() {
	if len(f.batch) == 0 {
		return
	}
	timeout := 2 * time.Second
	if f.unreported > 0 {
		timeout = 0
	}
	if ready(f.socket, unix.POLLOUT, timeout) == 0 {
		f.unreported += len(f.batch)
	} else {
		if f.unreported > 0 && post(f.socket, missed, itoa(f.unreported)) {
			f.unreported = 0
		}
		_, _ = unix.SendmsgBuffers(f.socket, [][]byte{{byte(relayed)}, f.batch}, nil, nil, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL) // it may have gone
	}
	f.batch = f.batch[:0]
}

// report tells the keeper of something that comes after the output so far.
func (f *front) report(k kind, data []byte) {
	f.reportOutput()
	post(f.socket, k, string(data))
}

// show writes what the pty has put out, and reports whether the terminal took it.
func (f *front) show(data []byte) bool {
	modes := getModes(f.terminal)
	if f.terminal >= 0 && !translates(modes) || !translates(getModes(f.master)) {
		return len(writeAll(f.out, data, forever)) == 0
	}
	if !f.alone || len(data) < bulkSize || !inForeground(f.terminal) {
		return len(writeAll(f.out, untranslate(data), forever)) == 0
	}
	// Translating goes line by line and is most of a terminal's work. The pty has
	// done it, and no pipeline is there to be garbled meanwhile.
	if f.raw == nil {
		f.announce(*modes, *modes)
	}
	plain := untranslated(*modes)
	setModes(f.terminal, plain)
	defer replaceModes(f.terminal, plain, modes)
	return len(writeAll(f.out, data, forever)) == 0
}

func (f *front) drain() {
	for moved, n := 0, 1; f.task != 0 && n > 0 && moved < drainLimit; moved += n {
		n = f.relay()
	}
}
