//go:build cgo

package gpu

import (
	"os"
	"path/filepath"
	"testing"
)

func TestLoaderCache(t *testing.T) {
	for content, want := range map[string]bool{
		"libc.so.6\x00/opt/lib/libnvidia-ml.so.1\x00": true,
		"libc.so.6\x00libnvidia-ml.so\x00":            false, // the toolkit's stub
		"":                                            false,
	} {
		path := filepath.Join(t.TempDir(), "cache")
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		if got := inLoaderCache(path); got != want {
			t.Errorf("%q: got %v", content, got)
		}
	}
}
