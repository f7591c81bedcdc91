package pyhelper

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestPythonHelper(t *testing.T) {
	if _, err := exec.LookPath("python3"); err != nil {
		t.Skip("no python3, so the package is not tested")
	}
	if _, err := os.Stat("test_gpurun.py"); err != nil { // also ties the cached result to the file
		t.Fatal(err)
	}
	if out, err := exec.Command("python3", "-B", "-m", "unittest", "test_gpurun").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func digest(t *testing.T, tree fs.FS) string {
	t.Helper()
	sum := sha256.New()
	must(t, fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := fs.ReadFile(tree, name)
		fmt.Fprintf(sum, "%q %q\n", name, data)
		return err
	}))
	return fmt.Sprintf("%.6x", sum.Sum(nil))
}

func TestVersionIsTheHashOfTheSources(t *testing.T) {
	if want := digest(t, sources); version != want {
		t.Errorf("the Python has changed; in install.go, write: const version = %q", want)
	}
}

func installUnder(t *testing.T, tmp, parent string) string {
	t.Helper()
	dir, err := install(tmp)
	must(t, err)
	if !strings.HasPrefix(dir, parent+"/") {
		t.Fatalf("installed in %s, want it under %s", dir, parent)
	}
	if got := digest(t, os.DirFS(dir)); got != digest(t, sources) {
		t.Fatalf("%s differs from the package", dir)
	}
	if info, _ := os.Lstat(filepath.Dir(dir)); info.Mode() != os.ModeDir|0o700 {
		t.Fatalf("its parent has mode %v", info.Mode())
	}
	return dir
}

func TestInstallsOnceAndRepairs(t *testing.T) {
	home, tmp := t.TempDir(), t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("XDG_STATE_HOME", "relative/is/ignored")
	file := filepath.Join(installUnder(t, tmp, home+"/.local/state/gpurun"), lastFile)
	before, _ := os.Stat(file)
	installUnder(t, tmp, home)
	if after, _ := os.Stat(file); !os.SameFile(before, after) {
		t.Error("it was written a second time")
	}
	must(t, os.Truncate(file, 0))
	installUnder(t, tmp, home)
	t.Setenv("XDG_STATE_HOME", home+"/state")
	installUnder(t, tmp, home+"/state/gpurun")
}

func TestUnusableHomeFallsBack(t *testing.T) {
	for name, spoil := range map[string]func(*testing.T, string){
		"missing": func(t *testing.T, home string) { must(t, os.Remove(home)) },
		"unset":   func(t *testing.T, _ string) { t.Setenv("HOME", "") },
		"colon":   func(t *testing.T, home string) { t.Setenv("XDG_STATE_HOME", home+"/a:b") },
		"blocked": func(t *testing.T, home string) { must(t, os.WriteFile(home+"/.local", nil, 0o600)) },
		"another user's": func(t *testing.T, home string) {
			if os.Geteuid() != 0 || os.Chown(home, 4242, 4242) != nil {
				t.Skip("needs root")
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			home, tmp := t.TempDir(), t.TempDir()
			t.Setenv("HOME", home)
			t.Setenv("XDG_STATE_HOME", "")
			spoil(t, home)
			before, _ := os.ReadDir(home)
			first := filepath.Dir(installUnder(t, tmp, tmp))
			if after, _ := os.ReadDir(home); len(after) != len(before) {
				t.Errorf("the home now holds %v", after)
			}
			must(t, os.Chmod(first, 0o777))
			if dir := installUnder(t, tmp, tmp); filepath.Dir(dir) == first {
				t.Error("it used a directory that anyone can write")
			}
		})
	}
}

func BenchmarkInstalled(b *testing.B) {
	b.Setenv("XDG_STATE_HOME", b.TempDir())
	tmp := b.TempDir()
	for b.Loop() {
		if _, err := install(tmp); err != nil {
			b.Fatal(err)
		}
	}
}
