package logfile

import (
	"bytes"
	"os"
)

// Backward shows visit the end of a log a block at a time, from the last on, until it has had enough.
// A block begins with a line, or with a state of a progress bar, unless it lies within one. Backward reads
// about most bytes at most, and nothing before the gap. It reports whether it has left older output unread.
// The blocks are in buffer, so that many logs can be read without making garbage.
func Backward(path string, most int64, buffer []byte, visit func(block []byte) (more bool)) (unread bool) {
	look(path, func(log *os.File, gap Gap) {
		end := sizeOf(log)
		for limit := max(end-most, gap.end); end > limit; {
			start := max(end-int64(len(buffer)), gap.end)
			n, _ := log.ReadAt(buffer[:end-start], start) // what was read will do
			block := buffer[:n]
			if torn := bytes.IndexAny(block, "\r\n") + 1; start > gap.end && torn < len(block) {
				block, start = block[torn:], start+int64(torn)
			}
			end = start
			if !visit(block) {
				break
			}
		}
		unread = end > gap.end || gap.Bytes > 0
	})
	return unread
}
