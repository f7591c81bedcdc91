package supervise

import (
	"slices"

	"golang.org/x/sys/unix"
)

// bulkSize is more than a prompt or a progress bar writes at once.
const bulkSize = 2048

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
	if unsent := f.show(data); len(unsent) > 0 {
		if f.terminal < 0 {
			f.signalForeground(unix.SIGPIPE)
		}
		f.hangUp(unsent)
	}
	return size
}

// show writes what the pty has put out, and returns what the terminal did not take.
func (f *front) show(data []byte) []byte {
	modes := getModes(f.terminal)
	if f.terminal >= 0 && !translates(modes) || !translates(getModes(f.master)) {
		return writeAll(f.out, data, forever)
	}
	if !f.alone || len(data) < bulkSize || !inForeground(f.terminal) {
		return writeAll(f.out, untranslate(data), forever)
	}
	// Translating goes line by line and is most of a terminal's work. The pty has
	// done it, and no pipeline is there to be garbled meanwhile.
	if f.raw == nil {
		f.announce(*modes, *modes)
	}
	plain := untranslated(*modes)
	setModes(f.terminal, plain)
	defer replaceModes(f.terminal, plain, modes)
	return untranslate(writeAll(f.out, data, forever))
}

func (f *front) drain() {
	for moved, n := 0, 1; f.task != 0 && n > 0 && moved < drainLimit; moved += n {
		n = f.relay()
	}
}
