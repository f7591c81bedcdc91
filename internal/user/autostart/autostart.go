// Package autostart installs a one-shot systemd user unit that runs
// `gpurun --restore` when the user's manager starts.
//
// It writes the unit and its wants link itself, and needs no manager for that.
// So it works under su and cron, and neither starts nor stops anything now. Each
// pool has a unit of its own.
package autostart

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"gpurun/internal/sys/atomicfile"
	"gpurun/internal/text/display"
	"gpurun/internal/user/config"
	"gpurun/internal/user/private"
)

const wantsDir = "default.target.wants"

// Enable installs the unit for a pool, "" being the default one. The notes are
// lines for the user.
func Enable(executable, poolDir string) (notes []string, err error) {
	dir, name, poolDir, err := locate(poolDir)
	if err != nil {
		return nil, err
	}
	executable, err = filepath.Abs(executable)
	if err != nil {
		return nil, err
	}
	text, err := unitText(executable, environment(poolDir))
	if err != nil {
		return nil, err
	}
	_ = Upgrade() // for a unit that is active; the file is replaced next
	if err := install(dir, name, text); err != nil {
		return nil, fmt.Errorf("cannot install the systemd unit: %w", err)
	}
	notes = []string{"installed " + filepath.Join(dir, name) + ", which restores your detached jobs after a reboot"}
	if usual := filepath.Join(os.Getenv("HOME"), ".config", "systemd", "user"); dir != usual {
		notes = append(notes, "systemd finds it there only if your user manager has the same XDG_CONFIG_HOME; see: "+
			"systemctl --user show-environment")
	}
	return append(notes, advice("/", display.User(os.Geteuid()))...), nil
}

// Disable removes a pool's unit. Jobs that it has restored run on.
func Disable(poolDir string) (notes []string, err error) {
	dir, name, _, err := locate(poolDir)
	if err != nil {
		return nil, err
	}
	note := "autostart was already off"
	for _, path := range []string{filepath.Join(dir, wantsDir, name), filepath.Join(dir, name)} {
		if err := os.Remove(path); err == nil {
			note = "removed " + path + "; jobs that it has restored run on"
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("cannot remove the systemd unit: %w", err)
		}
	}
	return []string{note}, nil
}

func locate(poolDir string) (dir, name, absolutePool string, err error) {
	home := config.Home()
	if home == "" {
		return "", "", "", errors.New("no place for a systemd unit: set HOME")
	}
	if poolDir != "" {
		absolutePool, err = filepath.Abs(poolDir)
		if err != nil {
			return "", "", "", err
		}
	}
	dir = filepath.Join(home, "systemd", "user")
	return dir, unitName(absolutePool), absolutePool, private.CheckOwner(dir)
}

func install(dir, name, text string) error {
	if err := os.MkdirAll(filepath.Join(dir, wantsDir), 0o700); err != nil {
		return err
	}
	// systemd warns about a unit that others cannot read.
	if err := atomicfile.Write(filepath.Join(dir, name), []byte(text), 0o644, true); err != nil {
		return err
	}
	link := filepath.Join(dir, wantsDir, name)
	os.Remove(link) // if this fails, so does the next line
	return os.Symlink(filepath.Join(dir, name), link)
}

// advice says what else the unit needs on the system at root.
func advice(root, userName string) []string {
	var notes []string
	if _, err := os.Stat(filepath.Join(root, "run/systemd/system")); err != nil {
		notes = append(notes, "systemd is not running here, so nothing will start the unit; run gpurun --restore "+
			"yourself after a reboot")
	}
	if _, err := os.Stat(filepath.Join(root, "var/lib/systemd/linger", userName)); err != nil {
		notes = append(notes, "lingering is off, so jobs are restored only when you log in, and are stopped when you "+
			"log out; enable it: loginctl enable-linger "+userName)
	}
	return notes
}
