package testbed

import (
	"os"
	"path/filepath"
	"testing"
)

// release is the commit of the last release.
const release = "2572ab3d0c6adec671cafc1b143ee4335a930801"

// Released builds the last release from git's history, and returns its name on
// every Bed's PATH. It skips the test in a copy that lacks that history.
func Released(t *testing.T) string {
	t.Helper()
	return released(t, "released-gpurun", release)
}

// FirstReleased is the same for the first release. What it stored still opens, but it cannot share a queue.
func FirstReleased(t *testing.T) string {
	t.Helper()
	return released(t, "first-gpurun", "d8044e85a6f09fac481ef50ced93bfe484f97406")
}

func released(t *testing.T, name, commit string) string {
	t.Helper()
	if _, err := inRepo(nil, "git", "cat-file", "-e", commit); err != nil {
		t.Skipf("the released commit is not in this copy's history: %v", err)
	}
	return filepath.Base(build(t, "bin/"+name, func(out string) error {
		source := filepath.Join(root, name+"-source")
		defer os.RemoveAll(source)
		const script = `mkdir "$1" && git archive "$0" | tar -x -C "$1" && go build -C "$1" -trimpath -buildvcs=false -o "$2" .`
		_, err := inRepo(nil, "sh", "-c", script, commit, source, out)
		return err
	}))
}
