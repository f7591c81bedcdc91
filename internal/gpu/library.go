//go:build cgo

package gpu

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

const libraryName = "libnvidia-ml.so.1"

// Installed reports whether there is any driver to ask. It loads nothing and
// starts nothing, so a machine without GPUs pays a few system calls.
func Installed() bool {
	return findLibrary(strings.ReplaceAll(os.Getenv("LD_LIBRARY_PATH"), ";", ":")) != "" ||
		inLoaderCache("/etc/ld.so.cache") ||
		findLibrary(usualDirs) != ""
}

// usualDirs are the loader's defaults, then those of WSL and NixOS.
const usualDirs = "/usr/lib/x86_64-linux-gnu:/usr/lib/aarch64-linux-gnu:/usr/lib/powerpc64le-linux-gnu:" +
	"/usr/lib64:/usr/lib:/lib64:/lib:/usr/lib/wsl/lib:/run/opengl-driver/lib"

func findLibrary(dirs string) string {
	for _, dir := range filepath.SplitList(dirs) {
		if path := filepath.Join(dir, libraryName); unix.Access(path, unix.F_OK) == nil {
			return path
		}
	}
	return ""
}

// inLoaderCache needs no parser: every format of the cache holds its names as C strings.
func inLoaderCache(path string) bool {
	cache, _ := os.ReadFile(path)
	// Every entry has "lib" in it, and the search is fastest from a rare byte.
	return bytes.Contains(cache, []byte(libraryName[len("libn"):]+"\x00"))
}
