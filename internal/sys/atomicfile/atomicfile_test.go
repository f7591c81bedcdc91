package atomicfile

import (
	"io"
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

func TestAReaderKeepsTheOldContentsAndTheModeOverrulesTheUmask(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	defer syscall.Umask(syscall.Umask(0o077))
	if err := Write(path, []byte("old"), 0o600, false); err != nil {
		t.Fatal(err)
	}
	reader, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer reader.Close()
	if err := Write(path, []byte("new"), 0o644, true); err != nil {
		t.Fatal(err)
	}
	before, _ := io.ReadAll(reader)
	after, _ := os.ReadFile(path)
	if info, _ := os.Stat(path); string(before) != "old" || string(after) != "new" || info.Mode() != 0o644 {
		t.Errorf("the reader has %q, and the file %q with mode %v", before, after, info.Mode())
	}
}

func TestAFailureLeavesNoDraft(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "directory")
	if err := os.Mkdir(path, 0o700); err != nil {
		t.Fatal(err)
	}
	err := Write(path, nil, 0o600, false)
	if left, _ := os.ReadDir(dir); err == nil || len(left) != 1 {
		t.Errorf("got %v, and %v is left", err, left)
	}
}
