package testbed

import (
	"os"
	"path/filepath"
	"testing"
)

// release is the commit of the last release.
const release = "d8044e85a6f09fac481ef50ced93bfe484f97406"

// Released builds the last release from git's history, and returns its name on
// every Bed's PATH. It skips the test in a copy that lacks that history.
func Released(t *testing.T) string {
	t.Helper()
	if _, err := inRepo(nil, "git", "cat-file", "-e", release); err != nil {
		t.Skipf("the released commit is not in this copy's history: %v", err)
	}
	return filepath.Base(build(t, "bin/released-gpurun", func(out string) error {
		source := filepath.Join(root, "released")
		defer os.RemoveAll(source)
		const script = `mkdir "$1" && git archive "$0" | tar -x -C "$1" && go build -C "$1" -trimpath -buildvcs=false -o "$2" .`
		_, err := inRepo(nil, "sh", "-c", script, release, source, out)
		return err
	}))
}
