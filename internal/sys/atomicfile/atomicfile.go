// Package atomicfile replaces a user's own file in one step, so that a reader or
// a crash meets the old contents or the new. For a directory that strangers can
// write, see shareddir.
package atomicfile

import (
	"cmp"
	"io/fs"
	"os"
	"path/filepath"
)

// Write gives path these contents and this mode, whatever the umask. With sync,
// the contents are on the disk before they have the name.
func Write(path string, data []byte, mode fs.FileMode, sync bool) error {
	draft, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".new")
	if err != nil {
		return err
	}
	_ = draft.Chmod(mode) // some file systems have no modes
	_, err = draft.Write(data)
	if err == nil && sync {
		err = draft.Sync()
	}
	err = cmp.Or(err, draft.Close())
	if err == nil {
		err = os.Rename(draft.Name(), path)
	}
	if err != nil {
		os.Remove(draft.Name())
	}
	return err
}
