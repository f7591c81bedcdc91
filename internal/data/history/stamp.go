package history

import (
	"fmt"
	"os"

	"gpurun/internal/sys/shareddir"
)

// Stamp changes whenever a line is added, and costs next to nothing.
func Stamp(dir *shareddir.Dir) string {
	info, err := os.Lstat(dir.PinnedPath(currentName))
	if err != nil {
		return "none"
	}
	return fmt.Sprint(info.Size(), "-", info.ModTime().UnixNano())
}
