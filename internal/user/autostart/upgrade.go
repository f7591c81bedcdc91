package autostart

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"gpurun/internal/sys/atomicfile"
	"gpurun/internal/task/scope"
)

// units lists the user's unit files, of any pool.
func units() []string {
	dir, _, _, err := locate("")
	if err != nil {
		return nil
	}
	names, _ := fs.Glob(os.DirFS(dir), "gpurun-restore*.service") // the pattern is sound
	for i, name := range names {
		names[i] = filepath.Join(dir, name)
	}
	return names
}

// Enabled reports whether the user has a unit for any pool.
func Enabled() bool { return len(units()) > 0 }

// Upgrade mends the units that the last release installed, and leaves the rest of each as it is.
func Upgrade() error {
	for _, path := range units() {
		text, _ := os.ReadFile(path) // systemd cannot read it either
		if !strings.HasPrefix(string(text), header) || !strings.Contains(string(text), releasedKilling) {
			continue
		}
		mended := strings.Replace(string(text), releasedKilling, killing, 1)
		if err := atomicfile.Write(path, []byte(mended), 0o644, true); err != nil {
			return fmt.Errorf("restored jobs cannot save at a shutdown until %s has KillMode=control-group: %w", path, err)
		}
		_ = scope.ReloadUnits() // with no manager to reach, the unit is read when one starts
	}
	return nil
}
