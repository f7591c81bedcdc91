package history

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"gpurun/internal/sys/shareddir"
)

// Unread names a file of the history that Read passes over, since it is not
// readable or not a plain file. Totals are then too low.
func Unread(dir *shareddir.Dir) error {
	numbers, _ := archives(dir) // Read fails with this itself
	names := []string{currentName}
	for _, number := range numbers[:min(len(numbers), maxArchives)] {
		names = append(names, archiveName(number))
	}
	for _, name := range names {
		if file, _, err := open(dir, name, os.O_RDONLY); err == nil {
			file.Close()
		} else if !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("part of the history cannot be read, so jobs are missing and totals are too low: %w", err)
		}
	}
	return nil
}
