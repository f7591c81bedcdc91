package slurm

import (
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"gpurun/internal/sys/atomicfile"
)

// A job's nodes run a copy of the gpurun that submitted it, which no upgrade can
// change or take away. There is one for each build, beside the user's stores.

const (
	buildsName = "slurm-builds"
	keepUnused = 24 * time.Hour
)

// keepBuild returns the copy's path, if there can be one. The job must be open.
func (j *submission) keepBuild() []string {
	program, err := os.ReadFile("/proc/self/exe")
	if err != nil {
		return nil
	}
	stores := filepath.Dir(filepath.Dir(j.Store.Dir(j.id)))
	name := fmt.Sprintf("gpurun-%x-%08x", len(program), crc32.ChecksumIEEE(program))
	path := filepath.Join(stores, buildsName, name)
	_ = os.WriteFile(markPath(j.Store, j.id), []byte(name), 0o600) // or it is kept only for a day
	pruneBuilds(stores, name)

	if _, err := os.Stat(path); err != nil && install(path, program, j.Token) != nil {
		return nil // the nodes have other places to look
	}
	return []string{path}
}

// install does not replace a copy that another has made meanwhile, since over NFS
// that would kill whatever runs it.
func install(path string, program []byte, unique string) error {
	draft := path + "." + unique
	defer os.Remove(draft)
	if err := cmp.Or(os.MkdirAll(filepath.Dir(path), 0o700), atomicfile.Write(draft, program, 0o700, true)); err != nil {
		return err
	}
	if err := os.Link(draft, path); err == nil || errors.Is(err, fs.ErrExist) {
		return nil
	}
	return os.Rename(draft, path) // some file systems have no links
}

// pruneBuilds removes the copies that no open job names, on any host that shares the home.
// A new one is spared, since its job's mark may not show from here yet.
func pruneBuilds(stores, own string) {
	entries, _ := os.ReadDir(filepath.Join(stores, buildsName)) // there is none before the first
	unused := map[string]bool{}
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && entry.Name() != own && time.Since(info.ModTime()) > keepUnused {
			unused[entry.Name()] = true
		}
	}
	if len(unused) == 0 {
		return
	}
	marks, _ := fs.Glob(os.DirFS(stores), "*/slurm/*") // the pattern is sound
	for _, mark := range marks {
		name, _ := os.ReadFile(filepath.Join(stores, mark)) // its job may just have been closed
		delete(unused, string(name))
	}
	for name := range unused {
		os.Remove(filepath.Join(stores, buildsName, name))
	}
}
